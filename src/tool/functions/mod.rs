//! Functions that run in clients' processes: which programs are connected, and what each attends, serves and runs.

mod attempt;
mod identity;
mod orders;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::{Notify, mpsc, oneshot};

pub(crate) use self::attempt::{FunctionTool, GRACE};
pub(crate) use self::identity::Identity;
pub(crate) use self::orders::{Answer, AttemptName, Order};
use super::Invocation;
use crate::machine::Attendant;
use crate::record::LaneName;
use crate::sync::Lock;

/// One connection of a client's process.
pub(crate) struct Program {
    /// Its [`Identity`], as text.
    pub(crate) handle: Arc<str>,
    orders: mpsc::UnboundedSender<Order>,
    /// The attempts that it had been given before this connection.
    holding: HashSet<AttemptName>,
}

/// A program's wait for one call, or for the holder of that call's key.
pub(crate) struct Attendance {
    pub(crate) attendant: Attendant,
    pub(crate) program: Arc<Program>,
    /// The program's number for the request.
    pub(crate) request: u64,
    pub(crate) has_run: AtomicBool,
}

impl Attendance {
    /// The task that holds it is dropped a moment after its connection.
    fn is_live(&self) -> bool {
        !self.program.orders.is_closed()
    }
}

/// An attempt or a probe whose answer is awaited.
struct Expected {
    program: Arc<str>,
    call: Invocation,
    answer: Option<oneshot::Sender<Answer>>,
}

#[derive(Default)]
pub(crate) struct Programs {
    connected: Lock<HashMap<Arc<str>, Arc<Program>>>,
    attendances: Lock<HashMap<LaneName, Vec<Arc<Attendance>>>>,
    /// For each function that is offered to others, the programs that offer it.
    servers: Lock<HashMap<String, Vec<Arc<Program>>>>,
    expected: Lock<HashMap<AttemptName, Expected>>,
    turns: AtomicU64,
    /// Notified when a program connects or leaves.
    pub(crate) changed: Notify,
}

/// Undoes what made it, when it is dropped.
pub(crate) struct Undo(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Undo {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|undo| undo());
    }
}

impl Programs {
    fn undone_by(self: &Arc<Self>, undo: impl FnOnce(&Self) + Send + Sync + 'static) -> Undo {
        let programs = self.clone();
        Undo(Some(Box::new(move || undo(&programs))))
    }

    /// It takes the place of the program's earlier connection.
    pub(crate) fn connect(
        self: &Arc<Self>,
        identity: &Identity,
        holding: HashSet<AttemptName>,
    ) -> (Arc<Program>, mpsc::UnboundedReceiver<Order>, Undo) {
        let (orders, inbox) = mpsc::unbounded_channel();
        let program = Arc::new(Program { handle: identity.to_handle().into(), orders, holding });
        self.connected.lock().insert(program.handle.clone(), program.clone());
        self.changed.notify_waiters();
        let ours = program.clone();
        let undo = self.undone_by(move |programs| {
            programs.connected.lock().retain(|_, other| !Arc::ptr_eq(other, &ours));
            programs
                .servers
                .lock()
                .values_mut()
                .for_each(|all| all.retain(|other| !Arc::ptr_eq(other, &ours)));
            programs.changed.notify_waiters();
        });
        (program, inbox, undo)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.connected.lock().is_empty()
    }

    pub(crate) fn serve(&self, program: &Arc<Program>, function: String) {
        self.servers.lock().entry(function).or_default().push(program.clone());
    }

    /// Each in turn.
    fn server_of(&self, function: &str) -> Option<Arc<Program>> {
        let (servers, turn) = (self.servers.lock(), self.turns.fetch_add(1, Ordering::Relaxed) as usize);
        let servers = servers.get(function)?;
        servers.get(turn.checked_rem(servers.len())?).cloned()
    }

    /// With `alone`, it gives None if the label has an attendant already.
    pub(crate) fn attend(
        self: &Arc<Self>,
        lane: &LaneName,
        attendance: Arc<Attendance>,
        alone: bool,
    ) -> Option<Undo> {
        let mut lanes = self.attendances.lock();
        let (all, lane) = (lanes.entry(lane.clone()).or_default(), lane.clone());
        if alone
            && all.iter().any(|other| other.is_live() && other.attendant.label == attendance.attendant.label)
        {
            return None;
        }
        all.push(attendance.clone());
        Some(self.undone_by(move |programs| {
            let mut lanes = programs.attendances.lock();
            lanes
                .get_mut(&lane)
                .into_iter()
                .for_each(|all| all.retain(|other| !Arc::ptr_eq(other, &attendance)));
            if lanes.get(&lane).is_some_and(Vec::is_empty) {
                lanes.remove(&lane);
            }
        }))
    }

    fn attendances_in(&self, lane: &LaneName) -> Vec<Arc<Attendance>> {
        self.attendances.lock().get(lane).into_iter().flatten().filter(|it| it.is_live()).cloned().collect()
    }

    pub(crate) fn attendants_in(&self, lane: &LaneName) -> Vec<Attendant> {
        self.attendances_in(lane).iter().map(|attendance| attendance.attendant.clone()).collect()
    }

    fn expect(
        self: &Arc<Self>,
        name: AttemptName,
        program: Arc<str>,
        call: &Invocation,
    ) -> (oneshot::Receiver<Answer>, Undo) {
        let (answer, answered) = oneshot::channel();
        self.expected.lock().insert(name, Expected { program, call: call.clone(), answer: Some(answer) });
        (answered, self.undone_by(move |programs| drop(programs.expected.lock().remove(&name))))
    }

    /// The attempt or probe, if it is this program's and still under way.
    pub(crate) fn invocation(&self, program: &Program, name: AttemptName) -> Option<Invocation> {
        self.expected.lock().get(&name).filter(|it| it.program == program.handle).map(|it| it.call.clone())
    }

    /// Gives whether the answer was awaited.
    pub(crate) fn answer(&self, program: &Program, name: AttemptName, answer: &Answer) -> bool {
        let mut expected = self.expected.lock();
        let awaited =
            expected.get_mut(&name).filter(|it| it.program == program.handle).and_then(|it| it.answer.take());
        awaited.is_some_and(|awaited| awaited.send(answer.clone()).is_ok())
    }
}
