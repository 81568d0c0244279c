//! Delivering each stored notice to every receiver, at least once.

mod command;
mod message;
mod webhook;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use self::message::Message;
use self::webhook::Webhook;
use crate::config::Config;
use crate::record::LaneName;
use crate::sync::Lock;
use crate::{Relane, Result};

const POLL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const NOTICES_PER_PAGE: usize = 100;

enum Receiver<'a> {
    Command(&'a [String]),
    /// The error says why no request can be made.
    Url(Result<Box<Webhook>, String>),
}

enum Undelivered {
    /// The receiver may still take other notices.
    Refused(String),
    Unreachable(String),
}

struct Outbox<'a> {
    relane: &'a Relane,
    config: &'a Config,
    public_url: String,
    receivers: Vec<Receiver<'a>>,
    /// Which receivers have each notice that others still lack. After a restart they get it again.
    partly_delivered: Lock<BTreeMap<(LaneName, u64), Vec<usize>>>,
}

/// Never returns. Each receiver has its own pace, so that one that is down does not hold up the other.
pub(crate) async fn deliver(relane: &Relane, config: &Config, public_url: String) {
    let command = config.serving().notify.as_ref().map(|command| Receiver::Command(&command.0));
    let webhook = config.webhook().map_err(|error| error.to_string()).transpose();
    let webhook = webhook.map(|target| Receiver::Url(target.and_then(Webhook::new).map(Box::new)));
    let receivers = command.into_iter().chain(webhook).collect();
    let outbox = Outbox { relane, config, public_url, receivers, partly_delivered: Lock::default() };
    join_all((0..outbox.receivers.len()).map(|receiver| outbox.keep_delivering(receiver))).await;
    std::future::pending().await
}

impl Outbox<'_> {
    async fn keep_delivering(&self, receiver: usize) {
        let mut pause = POLL;
        loop {
            pause = match self.deliver_all(receiver).await {
                Ok(true) => POLL,
                Ok(false) => (pause * 2).min(LONGEST_PAUSE),
                Err(error) if error.is_outage() => POLL,
                Err(error) => {
                    tracing::error!(%error, "notices cannot be delivered");
                    LONGEST_PAUSE
                }
            };
            sleep(pause).await;
        }
    }

    /// Goes on past a notice that is refused. Returns whether all were delivered.
    async fn deliver_all(&self, receiver: usize) -> Result<bool> {
        if !self.relane.is_chosen_for("notify") {
            return Ok(true);
        }
        let (mut last, mut all) = (None, true);
        loop {
            let mut notices = self.relane.journal().notices(last.as_ref(), NOTICES_PER_PAGE).await?;
            for (lane, notice) in &notices {
                let key = (lane.clone(), notice.seq);
                if self.partly_delivered.lock().get(&key).is_some_and(|has_it| has_it.contains(&receiver)) {
                    continue;
                }
                match self.send(receiver, &Message::new(lane, notice, &self.public_url)).await {
                    Ok(()) => self.note_delivery(receiver, key).await?,
                    Err(Undelivered::Refused(_)) => all = false,
                    Err(Undelivered::Unreachable(_)) => return Ok(false),
                }
            }
            last = notices.pop();
            if last.is_none() {
                return Ok(all);
            }
        }
    }

    async fn send(&self, receiver: usize, message: &Message<'_>) -> Result<(), Undelivered> {
        let (sent, warning) = match &self.receivers[receiver] {
            Receiver::Command(words) => (
                command::run(self.config, words, message).await.map_err(Undelivered::Refused),
                "the notify command failed, and will be run again",
            ),
            Receiver::Url(webhook) => (
                match webhook {
                    Ok(webhook) => webhook.post(message).await,
                    Err(why) => Err(Undelivered::Unreachable(why.clone())),
                },
                "a notice did not reach notify_url, and will be sent again",
            ),
        };
        if let Err(Undelivered::Refused(error) | Undelivered::Unreachable(error)) = &sent {
            tracing::warn!(lane = message.lane, seq = message.notice.seq, error, "{warning}");
        }
        sent
    }

    async fn note_delivery(&self, receiver: usize, key: (LaneName, u64)) -> Result<()> {
        let is_last = {
            let mut partly_delivered = self.partly_delivered.lock();
            let has_it = partly_delivered.entry(key.clone()).or_default();
            has_it.push(receiver);
            has_it.len() == self.receivers.len() && partly_delivered.remove(&key).is_some()
        };
        if is_last { self.relane.journal().forget_notice(&key.0, key.1).await } else { Ok(()) }
    }
}
