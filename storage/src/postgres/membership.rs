//! Keeping our lease, and ending those of the nodes that fell silent. It runs on a thread of its own, so no tool
//! can delay it.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{query, query_as, query_scalar};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::PostgresOptions;
use super::link::{Link, within};
use crate::cluster::{Lease, Node, NodeId};
use crate::lease::uptime;
use crate::{Result, StoreError};

pub(super) const TICK: Duration = Duration::from_millis(250);
const RENEWALS_PER_LEASE: u32 = 5;
/// The fraction of a lease that this node relies on. The rest is for ending our tools, and for clock drift.
const TRUSTED_PART: f64 = 0.7;
const SURVEY_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a node's last group of writes. A server that has this group also has everything that the node has written
/// or read in its scopes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Written {
    pub(super) node: NodeId,
    pub(super) group: i64,
}

pub(super) struct Membership {
    options: PostgresOptions,
    pub(super) lease: watch::Sender<Lease>,
    pub(super) nodes: watch::Sender<Arc<[Node]>>,
    pub(super) serving: watch::Sender<bool>,
    /// Why the database could not be reached just now.
    outage: watch::Sender<Option<String>>,
    pub(super) last_write: watch::Sender<Written>,
    pub(super) closed: CancellationToken,
}

impl Membership {
    pub(super) async fn join(options: &PostgresOptions, link: &mut Link) -> Result<Arc<Self>> {
        let (lease, nodes) = (enrol(options, link, false).await?, survey(link).await?);
        let membership = Arc::new(Self {
            options: options.clone(),
            lease: watch::Sender::new(lease),
            nodes: watch::Sender::new(nodes),
            serving: watch::Sender::new(false),
            outage: watch::Sender::new(None),
            last_write: watch::Sender::default(),
            closed: CancellationToken::new(),
        });
        let failed = |error| StoreError::Failed(format!("cannot start its thread: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let ours = membership.clone();
        let run =
            move || runtime.block_on(async { _ = tokio::join!(ours.keep_lease(), ours.keep_surveying()) });
        std::thread::Builder::new().name("relane-lease".into()).spawn(run).map_err(failed)?;
        Ok(membership)
    }

    /// The lease, even if the database is out of reach for now.
    pub(super) fn held_lease(&self) -> Result<Lease> {
        let lease = self.lease.borrow().clone();
        if lease.is_held() { Ok(lease) } else { Err(self.lease_lost()) }
    }

    /// What an up-to-date server must have. After a new lease that is the new node's row, whose id is higher and which
    /// was written after all of the old lease's groups.
    pub(super) fn written(&self) -> Written {
        Written { node: self.lease.borrow().node(), group: 0 }.max(*self.last_write.borrow())
    }

    pub(super) fn lease_lost(&self) -> StoreError {
        if self.closed.is_cancelled() {
            StoreError::Closed
        } else {
            StoreError::Unavailable("this node could not renew its lease".into())
        }
    }

    /// Lets a request fail at once during an outage.
    pub(super) fn check_reach(&self) -> Result<()> {
        match self.outage.borrow().clone() {
            _ if self.closed.is_cancelled() => Err(StoreError::Closed),
            outage => outage.map_or(Ok(()), |why| Err(StoreError::Unavailable(why))),
        }
    }

    pub(super) async fn out_of_reach(&self) -> StoreError {
        let mut outage = self.outage.subscribe();
        loop {
            if let Err(error) = self.check_reach() {
                return error;
            }
            self.closed.run_until_cancelled(outage.changed()).await;
        }
    }

    /// Ends the lease in this process. Its row stays until the caller deletes it or it expires.
    pub(super) fn stop(&self) {
        self.closed.cancel();
        self.lease.borrow().end();
    }

    async fn keep_lease(&self) {
        let mut link = Link::new(&self.options);
        let keeping = async {
            loop {
                let lease = self.lease.borrow().clone();
                tokio::select! {
                    () = self.keep_renewing(&lease, &mut link) => lease.end(),
                    () = lease.lost() => {}
                    () = async { while lease.is_held() { sleep(lease.time_left().min(TICK)).await } } => {}
                }
                if self.closed.is_cancelled() {
                    return;
                }
                tracing::warn!(node = lease.node(), "this node has lost its lease, and gives up its lanes");
                // The old row is left to run out, since our tools may need that long to end.
                self.lease.send_replace(self.rejoin(&mut link).await);
            }
        };
        self.closed.run_until_cancelled(keeping).await;
        self.lease.borrow().end();
        link.close().await;
    }

    /// Returns if the database says that the lease has run out.
    async fn keep_renewing(&self, lease: &Lease, link: &mut Link) {
        let (interval, mut serving) = (self.options.lease / RENEWALS_PER_LEASE, self.serving.subscribe());
        loop {
            let (asked_at, serves) = (uptime(), *serving.borrow_and_update());
            let renewal = async {
                let mut connection = link.take().await?;
                let renew =
                    "UPDATE nodes SET expires = clock_timestamp() + make_interval(secs => $2), serves = $3
                    WHERE id = $1 AND expires > clock_timestamp()";
                let renew =
                    query(renew).bind(lease.node()).bind(self.options.lease.as_secs_f64()).bind(serves);
                let renewed = renew.execute(&mut connection).await?.rows_affected() == 1;
                link.put_back(connection);
                Ok(renewed)
            };
            match within(2 * interval, renewal).await {
                Ok(false) => return,
                Ok(true) => {
                    lease.extend(asked_at + self.options.lease.mul_f64(TRUSTED_PART));
                    let _ = timeout(interval.saturating_sub(uptime() - asked_at), serving.changed()).await;
                }
                Err(_) => sleep(TICK.min(interval / 4)).await,
            }
        }
    }

    async fn rejoin(&self, link: &mut Link) -> Lease {
        loop {
            let serves = *self.serving.borrow();
            if let Ok(lease) = within(self.options.lease, enrol(&self.options, link, serves)).await {
                tracing::info!(node = lease.node(), "this node has a new lease");
                return lease;
            }
            sleep(TICK).await;
        }
    }

    async fn keep_surveying(&self) {
        let mut link = Link::new(&self.options);
        let surveying = async {
            loop {
                sleep(TICK).await;
                let outage = match within(SURVEY_TIMEOUT, survey(&mut link)).await {
                    Ok(nodes) => {
                        self.nodes.send_if_modified(|known| std::mem::replace(known, nodes) != *known);
                        None
                    }
                    Err(StoreError::Unavailable(why) | StoreError::Failed(why)) => Some(why),
                    Err(other) => Some(other.to_string()),
                };
                match (self.outage.send_replace(outage.clone()), outage) {
                    (None, Some(error)) => tracing::warn!(error, "the database cannot be reached"),
                    (Some(earlier), Some(error)) if earlier != error => {
                        tracing::warn!(error, "the database still cannot be reached")
                    }
                    (Some(_), None) => tracing::info!("the database is back"),
                    _ => {}
                }
            }
        };
        self.closed.run_until_cancelled(surveying).await;
        link.close().await;
    }
}

async fn enrol(options: &PostgresOptions, link: &mut Link, serves: bool) -> Result<Lease> {
    let (mut connection, asked_at) = (link.take().await?, uptime());
    let enrol = "
        WITH node AS (
            INSERT INTO nodes (expires, serves) VALUES (clock_timestamp() + make_interval(secs => $1), $2) RETURNING id
        )
        INSERT INTO groups (node) SELECT id FROM node RETURNING node";
    let node =
        query_scalar(enrol).bind(options.lease.as_secs_f64()).bind(serves).fetch_one(&mut connection).await?;
    link.put_back(connection);
    Ok(Lease::new(node, asked_at + options.lease.mul_f64(TRUSTED_PART)))
}

/// Deletes the nodes whose leases have run out, which orphans their scopes, and gives the others.
async fn survey(link: &mut Link) -> Result<Arc<[Node]>> {
    let survey = "
        WITH dead AS (
            DELETE FROM nodes
            WHERE id IN (SELECT id FROM nodes WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)
            RETURNING id
        ), unread AS (
            -- A node that froze while it was reading its messages still has them locked.
            DELETE FROM messages WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM messages
                WHERE EXISTS (TABLE dead) AND recipient NOT IN (SELECT id FROM nodes EXCEPT TABLE dead)
                FOR UPDATE SKIP LOCKED
            ))
        )
        SELECT id, serves FROM nodes WHERE expires > clock_timestamp() ORDER BY id";
    let mut connection = link.take().await?;
    let nodes = query_as(survey).fetch_all(&mut connection).await?;
    link.put_back(connection);
    Ok(nodes.into_iter().map(|(id, serves)| Node { id, serves }).collect())
}
