//! One request and its replies, across changes of owner and outages.

use std::io::{self, ErrorKind};

use tokio::time::{Instant, sleep};

use super::{PATIENCE, RETRY, STAND_BACK, Session};
use crate::Update;
use crate::cli::exit::Failure;
use crate::cli::view;
use crate::socket::{Connection, Item, Reply, Request};

#[expect(clippy::large_enum_variant, reason = "it is returned and taken apart, never kept")]
enum Step {
    Item(Item),
    StartedOver,
    Done,
}

/// The replies to one request. If the owner goes, the request is put to the next one.
pub(crate) struct Replies<'a> {
    session: &'a Session,
    request: Request,
    connection: Option<Connection>,
    told_why_waiting: bool,
    /// When the last outage was first met, and when last.
    outage: Option<(Instant, Instant)>,
    /// How many items were handed out, and how many of those the present owner has yet to repeat.
    given: (usize, usize),
}

impl Session {
    pub(crate) fn request(&self, request: Request) -> Replies<'_> {
        Replies {
            session: self,
            request,
            connection: None,
            told_why_waiting: false,
            outage: None,
            given: (0, 0),
        }
    }

    /// All of the replies, from one owner.
    pub(crate) async fn collect(&self, request: Request) -> Result<Vec<Item>, Failure> {
        let (mut replies, mut items) = (self.request(request), Vec::new());
        loop {
            match replies.step().await? {
                Step::Item(Item::Note(note)) => view::note(note),
                Step::Item(item) => items.push(item),
                Step::StartedOver => items.clear(),
                Step::Done => return Ok(items),
            }
        }
    }
}

impl Replies<'_> {
    /// Runs, events and inspections go on from where they were. Anything else starts over with a new owner.
    pub(crate) async fn next(&mut self) -> Result<Option<Item>, Failure> {
        loop {
            let item = match self.step().await? {
                Step::Item(item) => item,
                Step::StartedOver => {
                    self.given.1 = self.given.0;
                    continue;
                }
                Step::Done => return Ok(None),
            };
            match (&mut self.request, &item) {
                (Request::Events { after, .. }, Item::Update(Update::Event(event))) => {
                    *after = Some(event.seq)
                }
                (Request::Runs { after, .. }, Item::Run(run)) => *after = run.first_seq,
                (Request::Inspect(_), _) if self.given.1 > 0 => {
                    self.given.1 -= 1;
                    continue;
                }
                _ => {}
            }
            self.given.0 += 1;
            return Ok(Some(item));
        }
    }

    async fn step(&mut self) -> Result<Step, Failure> {
        match self.exchange().await? {
            Ok(Reply::Item(item)) => return Ok(Step::Item(item)),
            Ok(Reply::Outage(_)) | Err(_) if !self.request.is_repeatable() => {
                return Err(self.session.failure(
                    "did not answer, so this may have been stored. Look with `show` before you repeat it",
                ));
            }
            Ok(Reply::Outage(failure)) => self.sit_out(failure).await?,
            Ok(Reply::Crowded) => sleep(STAND_BACK).await,
            Ok(Reply::Done) => return Ok(Step::Done),
            Ok(Reply::Failed(failure)) => return Err(failure),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Err(self
                    .session
                    .failure(format_args!("has an owner whose answer makes no sense: {error}")));
            }
            Ok(Reply::OtherConfig(pid)) if !std::mem::replace(&mut self.told_why_waiting, true) => {
                view::note(format_args!(
                    "Waiting for process {pid} to end: it has the store open with other settings."
                ));
            }
            Ok(Reply::Closing | Reply::OtherConfig(_)) | Err(_) => {}
        }
        self.connection = None;
        sleep(RETRY).await;
        Ok(Step::StartedOver)
    }

    async fn sit_out(&mut self, outage: Failure) -> Result<(), Failure> {
        // It is the same outage only if our last try was a moment ago.
        let now = Instant::now();
        let earlier = self.outage.filter(|&(_, last)| now - last < PATIENCE);
        if earlier.is_none() {
            view::note(format_args!("Waiting, since {}.", outage.message));
        }
        let since = earlier.map_or(now, |(since, _)| since);
        self.outage = Some((since, now));
        sleep(STAND_BACK).await;
        if now - since < PATIENCE { Ok(()) } else { Err(outage) }
    }

    /// The inner error is the connection's.
    async fn exchange(&mut self) -> Result<io::Result<Reply>, Failure> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let connection = none.insert(self.session.connect(&self.request).await?);
                if let Err(error) = connection.send(&self.request).await {
                    return Ok(Err(error));
                }
                connection
            }
        };
        Ok(connection.receive().await)
    }
}
