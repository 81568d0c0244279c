//! Questions and answers between nodes. They go through a table, so nodes need not reach one another.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sqlx::{query, query_as};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::link::within;
use super::listener::Notifier;
use super::membership::{Membership, TICK};
use super::reads::READ_TIMEOUT;
use crate::Result;
use crate::cluster::{Lease, NodeId, Question, Silence};

/// A question that is not read within this time is taken back.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);
const MESSAGES_AT_ONCE: usize = 64;

/// The asker, and its number for the question.
type Thread = (NodeId, i64);

pub(super) struct Mail {
    notifier: Notifier,
    membership: Arc<Membership>,
    pub(super) arrived: Notify,
    numbers: AtomicI64,
    awaited: Mutex<HashMap<i64, oneshot::Sender<Vec<u8>>>>,
}

/// Stops waiting for an answer when dropped.
struct Awaiting<'a>(&'a Mail, i64);

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.0.awaited().remove(&self.1);
    }
}

impl Mail {
    pub(super) fn new(notifier: Notifier, membership: Arc<Membership>) -> Self {
        Self {
            notifier,
            membership,
            arrived: Notify::new(),
            numbers: AtomicI64::new(0),
            awaited: Mutex::default(),
        }
    }

    fn awaited(&self) -> MutexGuard<'_, HashMap<i64, oneshot::Sender<Vec<u8>>>> {
        self.awaited.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn ask(&self, node: NodeId, body: Vec<u8>) -> Result<Vec<u8>, Silence> {
        let lease = self.membership.held_lease().map_err(|_| Silence::Undelivered)?;
        let (thread, (reply, answer)) =
            ((lease.node(), self.numbers.fetch_add(1, Ordering::Relaxed)), oneshot::channel());
        self.awaited().insert(thread.1, reply);
        let _awaiting = Awaiting(self, thread.1);
        self.send(node, thread, false, &body).await.map_err(|_| Silence::Unanswered)?;
        let silence = async {
            sleep(DELIVERY_TIMEOUT).await;
            if self.take_back(node, thread).await == Ok(true) {
                return Silence::Undelivered;
            }
            let mut nodes = self.membership.nodes.subscribe();
            let _ = timeout(READ_TIMEOUT, nodes.wait_for(|nodes| nodes.iter().all(|live| live.id != node)))
                .await
                .map(drop);
            // An answer that the node has just sent may still be on its way.
            sleep(TICK).await;
            Silence::Unanswered
        };
        tokio::select! {
            biased;
            Ok(answer) = answer => Ok(answer),
            silence = silence => Err(silence),
            () = lease.lost() => Err(Silence::Unanswered),
        }
    }

    async fn send(
        &self,
        recipient: NodeId,
        (asker, number): Thread,
        is_answer: bool,
        body: &[u8],
    ) -> Result<()> {
        let send = "WITH sent AS (INSERT INTO messages VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING)
            SELECT pg_notify($6, 'mail ' || $1)";
        let send = query(send)
            .bind(recipient)
            .bind(asker)
            .bind(number)
            .bind(is_answer)
            .bind(body)
            .bind(&self.notifier.channel);
        within(READ_TIMEOUT, async { Ok(send.execute(&self.notifier.pool).await.map(drop)?) }).await
    }

    async fn take_back(&self, recipient: NodeId, (asker, number): Thread) -> Result<bool> {
        let delete = "DELETE FROM messages WHERE ctid = (
            SELECT ctid FROM messages WHERE (recipient, asker, number, is_answer) = ($1, $2, $3, false)
            FOR UPDATE SKIP LOCKED
        )";
        let delete = query(delete).bind(recipient).bind(asker).bind(number);
        within(READ_TIMEOUT, async { Ok(delete.execute(&self.notifier.pool).await?.rows_affected() == 1) })
            .await
    }

    pub(super) async fn keep_reading(self: &Arc<Self>, questions: &mpsc::Sender<Question>) {
        loop {
            // Poll even without a notification, in case the listener's connection is down.
            let _ = timeout(DELIVERY_TIMEOUT / 2, self.arrived.notified()).await;
            if let Ok(lease) = self.membership.held_lease() {
                let _: Result<()> = self.read(lease, questions).await;
            }
        }
    }

    async fn read(self: &Arc<Self>, lease: Lease, questions: &mpsc::Sender<Question>) -> Result<()> {
        let take = "
            DELETE FROM messages WHERE recipient = $1 AND (asker, number, is_answer) IN (
                SELECT asker, number, is_answer FROM messages WHERE recipient = $1 LIMIT $2 FOR UPDATE SKIP LOCKED
            )
            RETURNING asker, number, is_answer, body";
        let take = query_as(take).bind(lease.node()).bind(MESSAGES_AT_ONCE as i64);
        let messages: Vec<(NodeId, i64, bool, Vec<u8>)> =
            within(READ_TIMEOUT, async { Ok(take.fetch_all(&self.notifier.pool).await?) }).await?;
        if messages.len() == MESSAGES_AT_ONCE {
            self.arrived.notify_one();
        }
        for (asker, number, is_answer, body) in messages {
            if is_answer {
                let _ = self.awaited().remove(&number).map(|reply| reply.send(body));
                continue;
            }
            let ((reply, answer), mail) = (oneshot::channel::<Vec<u8>>(), self.clone());
            tokio::spawn(async move {
                let Ok(answer) = answer.await else { return };
                // The first try may meet a connection that has died.
                if mail.send(asker, (asker, number), true, &answer).await.is_err() {
                    let _ = mail.send(asker, (asker, number), true, &answer).await;
                }
            });
            let _ = questions.send(Question { body, lease: lease.clone(), reply }).await;
        }
        Ok(())
    }
}
