//! Finding out whether a client has got a result. Until it has, the same request joins that call.
//!
//! A result counts as delivered once it is written to a client that is still there and has not cancelled the request.
//! A cancel that crosses it on the way takes that back.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use rmcp::model::RequestId;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::Backend;
use crate::service::operations::LaneRun;
use crate::service::operations::gateway::SetDelivered;
use crate::sync::Lock;

/// How many answered requests are remembered, in case their cancel comes late.
const REMEMBERED: usize = 4096;

/// A hash of a request's id, which may be long, and of whatever tells its client from others.
#[derive(PartialEq)]
pub(super) struct RequestName(blake3::Hash);

impl RequestName {
    pub(super) fn new(client: &str, id: &RequestId) -> Self {
        Self(blake3::hash(format!("{id:?} {client}").as_bytes()))
    }
}

/// One request and its answer. The transport makes it, and the handler finds it in the request's extensions.
#[derive(Default)]
pub(super) struct Exchange {
    stage: watch::Sender<Stage>,
    /// Set once the answer has a call's result.
    take_back: Lock<Option<Box<dyn FnOnce() + Send>>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Open,
    Writing,
    Written,
    Abandoned,
}

impl Stage {
    fn is_over(&self) -> bool {
        matches!(self, Self::Written | Self::Abandoned)
    }
}

/// An answer on its way out. If this is dropped unfinished, it has not arrived.
pub(super) struct Writing(Arc<Exchange>);

impl Writing {
    pub(super) fn finish(self) {
        self.0.advance(Stage::Writing, Stage::Written);
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.advance(Stage::Writing, Stage::Abandoned);
    }
}

impl Exchange {
    pub(super) fn has_result(&self) -> bool {
        self.take_back.lock().is_some()
    }

    pub(super) fn begin_writing(self: &Arc<Self>) -> Writing {
        self.advance(Stage::Open, Stage::Writing);
        Writing(self.clone())
    }

    /// Does nothing once the answer is on its way.
    pub(super) fn abandon(&self) {
        self.advance(Stage::Open, Stage::Abandoned);
    }

    fn advance(&self, from: Stage, to: Stage) {
        self.stage.send_modify(|stage| *stage = if *stage == from { to } else { *stage });
    }
}

#[derive(Default)]
pub(super) struct Deliveries {
    exchanges: Lock<VecDeque<(RequestName, Arc<Exchange>)>>,
    /// For each request's hash, the last of the records that are yet to be stored. Each waits for the one before.
    recording: Arc<Lock<HashMap<String, Shared<BoxFuture<'static, ()>>>>>,
    /// What must be stored before the process ends.
    pub(super) storing: TaskTracker,
}

impl Deliveries {
    pub(super) fn begin(&self, request: RequestName) -> Arc<Exchange> {
        let (exchange, mut exchanges) = (Arc::<Exchange>::default(), self.exchanges.lock());
        if exchanges.len() >= REMEMBERED
            && let Some(oldest) = exchanges.iter().position(|(_, exchange)| exchange.stage.borrow().is_over())
        {
            exchanges.remove(oldest);
        }
        exchanges.push_back((request, exchange.clone()));
        exchange
    }

    pub(super) fn find(&self, request: &RequestName) -> Option<Arc<Exchange>> {
        self.exchanges.lock().iter().rfind(|(name, _)| name == request).map(|(_, exchange)| exchange.clone())
    }

    pub(super) fn cancelled(&self, request: &RequestName) {
        let Some(exchange) = self.find(request) else { return };
        exchange.abandon();
        let take_back =
            exchange.take_back.lock().take().filter(|_| *exchange.stage.borrow() != Stage::Abandoned);
        take_back.into_iter().for_each(|take_back| take_back());
    }

    pub(super) fn abandon_all(&self) {
        self.exchanges.lock().iter().for_each(|(_, exchange)| exchange.abandon());
    }

    /// Notes that the exchange's answer has the result of `run`.
    pub(super) fn answering(
        self: &Arc<Self>,
        exchange: &Exchange,
        request: &str,
        run: LaneRun,
        backend: impl Backend,
    ) {
        let record = move |delivered| {
            let (backend, run) = (backend.clone(), run.clone());
            async move {
                if let Err(error) = backend.call(SetDelivered { run, delivered }).await {
                    tracing::warn!(error = %error.message, "could not store whether a result was delivered");
                }
            }
        };
        let (mut stage, on_delivery) = (exchange.stage.subscribe(), record(true));
        self.record_in_order(request, async move {
            if stage.wait_for(Stage::is_over).await.is_ok_and(|stage| *stage == Stage::Written) {
                on_delivery.await;
            }
        });
        let (deliveries, request) = (Arc::downgrade(self), request.to_owned());
        *exchange.take_back.lock() = Some(Box::new(move || {
            deliveries
                .upgrade()
                .into_iter()
                .for_each(|deliveries| deliveries.record_in_order(&request, record(false)));
        }));
    }

    /// Completes once all that is known so far about the deliveries of this request is stored.
    pub(super) async fn recorded(&self, request: &str) {
        let last = self.recording.lock().get(request).cloned();
        if let Some(last) = last {
            last.await;
        }
    }

    fn record_in_order(&self, request: &str, record: impl Future<Output = ()> + Send + 'static) {
        let mut recording = self.recording.lock();
        let earlier = futures_util::future::OptionFuture::from(recording.remove(request));
        let record = earlier.then(|_| record).boxed().shared();
        recording.insert(request.into(), record.clone());
        let (recording, request) = (self.recording.clone(), request.to_owned());
        self.storing.spawn(async move {
            record.await;
            let mut recording = recording.lock();
            if recording.get(&request).is_some_and(|last| last.peek().is_some()) {
                recording.remove(&request);
            }
        });
    }
}
