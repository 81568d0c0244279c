//! The store's notification channel, which has its schema's name. It carries `mail NODE` and
//! `changed NODE BUCKET…`.

use sqlx::postgres::PgListener;
use sqlx::{PgPool, query};
use tokio::time::{sleep, timeout};

use super::changes::Changes;
use super::link::within;
use super::mail::Mail;
use super::membership::{Membership, TICK};
use super::reads::READ_TIMEOUT;
use crate::Result;
use crate::cluster::NodeId;

#[derive(Clone)]
pub(super) struct Notifier {
    pub(super) pool: PgPool,
    pub(super) channel: String,
}

impl Notifier {
    pub(super) async fn changed(&self, node: NodeId, buckets: impl IntoIterator<Item = usize>) -> Result<()> {
        let payload =
            buckets.into_iter().fold(format!("changed {node}"), |words, bucket| format!("{words} {bucket}"));
        let notify = query("SELECT pg_notify($1, $2)").bind(&self.channel).bind(payload);
        within(READ_TIMEOUT, async { Ok(notify.execute(&self.pool).await.map(drop)?) }).await
    }

    pub(super) async fn keep_listening(&self, membership: &Membership, changes: &Changes, mail: &Mail) {
        loop {
            let _: Result<()> = self.listen(membership, changes, mail).await;
            sleep(TICK).await;
        }
    }

    async fn listen(&self, membership: &Membership, changes: &Changes, mail: &Mail) -> Result<()> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        within(READ_TIMEOUT, async { Ok(listener.listen(&self.channel).await?) }).await?;
        changes.wake_all();
        mail.arrived.notify_one();
        loop {
            let Ok(heard) = timeout(READ_TIMEOUT, listener.try_recv()).await else {
                // Ping the server, since a connection that the network has dropped is as quiet as an idle one.
                within(READ_TIMEOUT, async { Ok(query("SELECT").execute(&mut listener).await?) }).await?;
                continue;
            };
            let Some(notification) = heard? else { return Ok(()) };
            let (mut words, ours) = (notification.payload().split(' '), membership.lease.borrow().node());
            match (words.next(), words.next().and_then(|node| node.parse().ok()) == Some(ours)) {
                (Some("mail"), true) => mail.arrived.notify_one(),
                (Some("changed"), false) => changes.hear(words),
                _ => {}
            }
        }
    }
}
