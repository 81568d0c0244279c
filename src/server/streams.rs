//! Sending server-sent events in bounded memory, however many readers have stalled.
//!
//! An event may have megabytes, so a stream needs one of a few *permits* to read and encode events. A stream whose
//! reader does not keep up gives its permit back and keeps only its position, even in the middle of an event. Later it
//! reads the store again from there.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout};

use super::Problem;
use crate::service::LaneView;
use crate::{CallId, Error, Subscription, Update};

const MAX_ENCODING: usize = 4;
/// How long a stream may keep its permit while all permits are taken.
const TIME_SLICE: Duration = Duration::from_millis(100);
/// How long a reader may take nothing before its stream gives up its permit, even if others are free.
const STALL: Duration = Duration::from_secs(2);
const PIECE_BYTES: usize = 16 << 10;
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
const COMMENT: Bytes = Bytes::from_static(b": \n\n");

#[derive(Clone)]
pub(crate) struct Streams(Arc<Semaphore>);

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
        Self(Arc::new(Semaphore::new(MAX_ENCODING)))
    }
}

impl Streams {
    pub(super) async fn with_permit<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.0.acquire().await;
        work.await
    }

    /// Starts the stream, and returns the pieces of its response body.
    pub(super) fn start(&self, stream: Stream) -> mpsc::Receiver<Bytes> {
        let (pieces, body) = mpsc::channel(1);
        let mut sender = Sender {
            stream,
            permits: self.clone(),
            pieces: pieces.clone(),
            updates: None,
            sent: 0,
            unsent: Vec::new(),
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
    permits: Streams,
    pieces: mpsc::Sender<Bytes>,
    updates: Option<Subscription>,
    /// How many bytes of the next event's frame were sent before the reader stalled.
    sent: usize,
    /// The unsent end of a progress or error frame, which cannot be read from the store again.
    unsent: Vec<u8>,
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
                Ok(Ok(())) => self.permits.clone().with_permit(self.send_available()).await,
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
                    (self.unsent, self.stream.until) = (frame("event: error", &Problem::from(error)), 0)
                }
            }
            if !self.unsent.is_empty() {
                self.pieces.send(std::mem::take(&mut self.unsent).into()).await.ok()?;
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
                Some(_) => {}
                None => self.unsent = frame[std::mem::take(&mut self.sent)..].into(),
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
        began.elapsed() >= TIME_SLICE && self.permits.0.available_permits() == 0
    }
}

/// One server-sent event. Compact JSON has no line break, so one `data` line is enough.
fn frame(head: &str, data: &impl Serialize) -> Vec<u8> {
    let mut frame = format!("{head}\ndata: ").into_bytes();
    serde_json::to_writer(&mut frame, data).expect("events are plain data, written to memory");
    frame.extend(b"\n\n");
    frame
}
