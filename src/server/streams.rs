//! Sending server-sent events in bounded memory, however many readers have stalled.
//!
//! An event may have megabytes, so a stream needs one of a few *permits* to read and encode events. A stream whose
//! reader does not keep up gives its permit back, and later reads the store again from its position. It keeps the rest
//! of an event that it has begun if there is room, since the event may be pruned meanwhile.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout};

use super::Problem;
use crate::service::LaneView;
use crate::{CallId, Error, Subscription, Update};

const MAX_ENCODING: usize = 4;
/// How long a stream may keep its permit while all permits are taken.
const TIME_SLICE: Duration = Duration::from_millis(100);
/// How long a reader may take nothing before its stream gives up its permit, even if others are free.
const STALL: Duration = Duration::from_secs(2);
/// What all streams together may keep of the events that they have begun.
const KEPT_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 16 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
const COMMENT: Bytes = Bytes::from_static(b": \n\n");

#[derive(Clone)]
pub(crate) struct Streams {
    permits: Arc<Semaphore>,
    /// Counts bytes.
    room: Arc<Semaphore>,
}

/// The unsent end of an event. It gives its room back once it has been written to the connection.
struct Remainder {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Remainder {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) struct Stream {
    pub(super) lane: LaneView,
    /// The last event that was sent whole.
    pub(super) after: u64,
    pub(super) until: u64,
    pub(super) with_progress: bool,
}

/// The data of an event named `progress`.
#[derive(Serialize)]
struct CallOutput {
    call: CallId,
    text: String,
}

impl Default for Streams {
    fn default() -> Self {
        Self { permits: Arc::new(Semaphore::new(MAX_ENCODING)), room: Arc::new(Semaphore::new(KEPT_BYTES)) }
    }
}

impl Streams {
    pub(super) async fn with_permit<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.permits.acquire().await;
        work.await
    }

    fn keep(&self, bytes: &[u8]) -> Option<Bytes> {
        let _room = self.room.clone().try_acquire_many_owned(bytes.len().try_into().ok()?).ok()?;
        Some(Bytes::from_owner(Remainder { bytes: bytes.into(), _room }))
    }

    /// Starts the stream, and returns the pieces of its response body.
    pub(super) fn start(&self, stream: Stream) -> mpsc::Receiver<Bytes> {
        let (pieces, body) = mpsc::channel(1);
        let mut sender = Sender {
            stream,
            streams: self.clone(),
            pieces: pieces.clone(),
            updates: None,
            sent: 0,
            unsent: Bytes::new(),
        };
        tokio::spawn(async move {
            tokio::select! {
                _ = sender.run() => {}
                () = pieces.closed() => {}
            }
        });
        body
    }
}

struct Sender {
    stream: Stream,
    streams: Streams,
    pieces: mpsc::Sender<Bytes>,
    updates: Option<Subscription>,
    /// How many bytes of the next event's frame were sent before the reader stalled.
    sent: usize,
    /// The end of a frame that is not to be read from the store again.
    unsent: Bytes,
}

impl Sender {
    /// Gives `None` if the reader has gone.
    async fn run(&mut self) -> Option<()> {
        // Some clients show nothing until the body has begun.
        self.pieces.send(COMMENT).await.ok()?;
        while self.stream.after < self.stream.until {
            while timeout(STALL, self.pieces.reserve()).await.is_err() {
                // Drop the subscription, or the lane would keep its newest updates for this stalled reader.
                self.updates = None;
            }
            let waited = match &mut self.updates {
                Some(updates) => timeout(KEEP_ALIVE, updates.wait()).await,
                None => Ok(Ok(())),
            };
            let turn = match waited {
                Ok(Ok(())) => self.streams.clone().with_permit(self.send_available()).await,
                Ok(Err(error)) => Err(error),
                Err(_) => {
                    self.pieces.send(COMMENT).await.ok()?;
                    continue;
                }
            };
            match turn {
                Ok(()) => {}
                Err(error) if error.is_outage() => tokio::time::sleep(OUTAGE_PAUSE).await,
                // Just end the stream. The reader discards any half frame, and reconnects with its last id.
                Err(error) if error == Error::ShuttingDown || self.sent > 0 => break,
                Err(error) => {
                    (self.unsent, self.stream.until) =
                        (frame("event: error", &Problem::from(error)).into(), 0)
                }
            }
            if !self.unsent.is_empty() {
                self.pieces.send(std::mem::take(&mut self.unsent)).await.ok()?;
            }
        }
        Some(())
    }

    /// Sends what is at hand, or as much of it as the reader takes in time.
    async fn send_available(&mut self) -> Result<(), Error> {
        let mut updates = match self.updates.take() {
            Some(updates) => updates,
            None => self.stream.lane.subscribe(self.stream.after).await?,
        };
        let began = Instant::now();
        while self.stream.after < self.stream.until
            && let Some(update) = updates.next_at_hand().await?
        {
            let (frame, seq) = match update {
                Update::Event(event) => {
                    let event = event.redacted();
                    (frame(&format!("id: {}", event.seq), &event), Some(event.seq))
                }
                Update::Progress { call, output } if self.stream.with_progress => {
                    (frame("event: progress", &CallOutput { call, text: output.to_text() }), None)
                }
                Update::Progress { .. } => continue,
            };
            let is_whole = self.send(&frame).await;
            match seq {
                Some(seq) if is_whole => (self.stream.after, self.sent) = (seq, 0),
                Some(seq) if let Some(rest) = self.streams.keep(&frame[self.sent..]) => {
                    (self.stream.after, self.sent, self.unsent) = (seq, 0, rest)
                }
                Some(_) => {}
                None => self.unsent = Bytes::copy_from_slice(&frame[std::mem::take(&mut self.sent)..]),
            }
            if !is_whole || self.must_yield(began) {
                return Ok(());
            }
        }
        self.updates = Some(updates);
        Ok(())
    }

    /// Sends the rest of a frame, and gives whether the reader took it all.
    async fn send(&mut self, frame: &[u8]) -> bool {
        let (began, mut last_taken) = (Instant::now(), Instant::now());
        while self.sent < frame.len() {
            if self.must_yield(began) || last_taken.elapsed() > STALL {
                return false;
            }
            if let Ok(room) = timeout(TIME_SLICE, self.pieces.reserve()).await {
                let Ok(room) = room else { return false };
                let piece = &frame[self.sent..frame.len().min(self.sent + PIECE_BYTES)];
                room.send(Bytes::copy_from_slice(piece));
                (self.sent, last_taken) = (self.sent + piece.len(), Instant::now());
            }
        }
        true
    }

    fn must_yield(&self, began: Instant) -> bool {
        began.elapsed() >= TIME_SLICE && self.streams.permits.available_permits() == 0
    }
}

/// One server-sent event. Compact JSON has no line break, so one `data` line is enough.
fn frame(head: &str, data: &impl Serialize) -> Vec<u8> {
    let mut frame = format!("{head}\ndata: ").into_bytes();
    serde_json::to_writer(&mut frame, data).expect("events are plain data, written to memory");
    frame.extend(b"\n\n");
    frame
}

#[cfg(test)]
mod tests {
    use relane_storage::MemoryStore;

    use super::*;
    use crate::service::operations::events::OpenEventFeed;
    use crate::service::{Caller, HostMode, Service, Session};
    use crate::{Batch, Call, Relane, Retention};

    /// What a reader gets that stalls within a long event.
    async fn stall(streams: &Streams, prunes: bool) -> String {
        let relane = Relane::builder().open_store(MemoryStore::new()).await.unwrap();
        let long = Call::new("missing", serde_json::json!({"text": "x".repeat(10 * PIECE_BYTES)}));
        // The last commit is never pruned.
        for _ in 0..2 {
            relane.lane("main").unwrap().run(Batch::parallel([long.clone()])).await.unwrap();
        }
        let service = Arc::new(Service::new(relane.clone(), HostMode::Command, None));
        let opening = OpenEventFeed { lane: "main".into(), after: None };
        let lane = Session::new(service, Caller::LOCAL, None).call(opening).await.unwrap().lane;
        let mut pieces = streams.start(Stream { lane, after: 0, until: 4, with_progress: false });

        let mut body = Vec::new();
        while body.len() < PIECE_BYTES {
            body.extend(pieces.recv().await.unwrap());
        }
        tokio::time::sleep(3 * STALL).await;
        if prunes {
            relane.prune(Retention::new(Duration::ZERO)).await.unwrap();
        }
        while let Some(piece) = pieces.recv().await {
            body.extend(piece);
        }
        String::from_utf8(body).unwrap()
    }

    fn whole_frames(body: &str) -> Vec<serde_json::Value> {
        let data = body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_that_is_pruned_while_it_is_sent_is_finished_before_the_error() {
        let streams = Streams::default();
        let frames = whole_frames(&stall(&streams, true).await);
        assert_eq!((frames.len(), &frames[2]["code"]), (3, &"pruned".into()));
        assert_eq!(streams.room.available_permits(), KEPT_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn without_room_an_event_is_finished_from_the_store() {
        let streams = Streams { room: Arc::new(Semaphore::new(0)), ..Streams::default() };
        assert_eq!(whole_frames(&stall(&streams, false).await).len(), 4);
        assert!(stall(&streams, true).await.ends_with('x'));
    }
}
