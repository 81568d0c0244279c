//! The one task that changes entries and scopes. It sends all waiting requests as one statement, and so as one
//! transaction. A node that freezes therefore holds no lock.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use sqlx::query_as;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::PostgresOptions;
use super::changes::Changes;
use super::link::{Link, within};
use super::membership::{Membership, Written};
use crate::cluster::Lease;
use crate::fence::{Tenure, next_epoch};
use crate::{Commit, Fence, Result, StoreError};

const GROUP_REQUESTS: usize = 1024;
const GROUP_BYTES: usize = 16 << 20;
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Acquire,
    Commit,
    /// A commit of one new key, for which other nodes may race.
    Insert,
    Release,
    /// Makes the scope an orphan.
    Leave,
}

/// One request to the writer. Unless it writes, `commit` is empty and only carries the fence.
struct WriteRequest {
    kind: Kind,
    commit: Commit,
    lease: Lease,
    /// Receives whether the request was granted.
    reply: oneshot::Sender<Result<bool>>,
}

/// A step that inserts a key which exists is given an epoch that no fence has, so that it is not granted.
const WRITE_GROUP: &str = "
    SELECT write_group($1, $2, $3, $4,
        ARRAY(
            SELECT CASE WHEN position = ANY (clashes) THEN -1 ELSE epoch END
            FROM unnest($5::bigint[]) WITH ORDINALITY step (epoch, position) ORDER BY position
        ),
        $6, $7, $8), clashes
    FROM (
        SELECT ARRAY(
            SELECT step FROM unnest($9::integer[], $10::bytea[]) new (step, key)
            WHERE (SELECT true FROM entries WHERE entries.key = new.key)
        ) AS clashes
        OFFSET 0
    ) found";

/// `WRITE_GROUP` looks for a key before it writes it, so two nodes could both find it missing. Here the table's own
/// index decides. The keys go in order, so that no two nodes wait for each other. Gives no row if the lease has run
/// out, and otherwise the steps whose fences hold, and those of them that have landed.
const INSERT_GROUP: &str = "
    WITH me AS (SELECT id FROM nodes WHERE id = $1 AND expires > clock_timestamp() FOR KEY SHARE),
    held AS (
        SELECT position::integer, key, value
        FROM unnest($2::bytea[], $3::bigint[], $4::bytea[], $5::bytea[])
            WITH ORDINALITY step (scope, epoch, key, value, position)
        JOIN scopes USING (scope, epoch) JOIN me ON me.id = scopes.node
    ),
    landed AS (INSERT INTO entries SELECT key, value FROM held ORDER BY key ON CONFLICT DO NOTHING RETURNING key)
    SELECT ARRAY(SELECT position FROM held), ARRAY(SELECT position FROM held JOIN landed USING (key)) FROM me";

#[derive(Clone)]
pub(super) struct Writer {
    steps: mpsc::UnboundedSender<WriteRequest>,
    membership: Arc<Membership>,
}

/// Makes its scope an orphan when dropped, unless the scope was released first.
struct Claim {
    writer: Writer,
    fence: Fence,
    lease: Lease,
}

impl Writer {
    pub(super) fn start(
        options: &PostgresOptions,
        link: Link,
        membership: Arc<Membership>,
        changes: Arc<Changes>,
    ) -> Self {
        let (steps, inbox) = mpsc::unbounded_channel();
        let task =
            Task { link, membership: membership.clone(), changes, lease_length: options.lease, number: 0 };
        tokio::spawn(task.run(inbox));
        Self { steps, membership }
    }

    pub(super) async fn acquire(&self, scope: &str) -> Result<Fence> {
        self.membership.check_reach()?;
        let (lease, bare) = (self.membership.held_lease()?, Fence::new(scope, next_epoch()));
        // The claim is made before the request, so that dropping this future also gives the scope up.
        let fence = bare.clone().with_tenure(Claim {
            writer: self.clone(),
            fence: bare.clone(),
            lease: lease.clone(),
        });
        let granted = self.ask(Kind::Acquire, Commit::new(bare), lease).await?;
        if granted { Ok(fence) } else { Err(StoreError::Owned(scope.into())) }
    }

    pub(super) async fn release(&self, fence: &Fence) -> Result<()> {
        self.ask(Kind::Release, Commit::new(fence.clone()), self.membership.held_lease()?).await.map(drop)
    }

    pub(super) async fn commit(&self, commit: Commit) -> Result<()> {
        commit.check_keys()?;
        let fence = commit.fence().clone();
        let kind = if commit.is_lone_insert() { Kind::Insert } else { Kind::Commit };
        let landed = self.ask(kind, commit, self.membership.held_lease()?).await?;
        if landed { Ok(()) } else { Err(StoreError::Fenced(fence.scope().into())) }
    }

    async fn ask(&self, kind: Kind, commit: Commit, lease: Lease) -> Result<bool> {
        self.send(kind, commit, lease).await.unwrap_or(Err(StoreError::Closed))
    }

    fn send(&self, kind: Kind, commit: Commit, lease: Lease) -> oneshot::Receiver<Result<bool>> {
        let (reply, answer) = oneshot::channel();
        // If the task is gone, `reply` is dropped with the request, which the receiver sees.
        let _ = self.steps.send(WriteRequest { kind, commit, lease, reply });
        answer
    }
}

impl Tenure for Claim {
    fn lease(&self) -> &Lease {
        &self.lease
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.lease.fmt(f)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        drop(self.writer.send(Kind::Leave, Commit::new(self.fence.clone()), self.lease.clone()));
    }
}

struct Task {
    link: Link,
    membership: Arc<Membership>,
    changes: Arc<Changes>,
    lease_length: Duration,
    number: i64,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<WriteRequest>) {
        let (mut waiting, closed) = (Vec::new(), self.membership.closed.clone());
        while !closed.is_cancelled() {
            if waiting.is_empty() {
                waiting.extend(closed.run_until_cancelled(inbox.recv()).await.flatten());
            }
            let room = GROUP_REQUESTS - waiting.len();
            waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()).take(room));
            let Some((lease, inserts)) =
                waiting.first().map(|step| (step.lease.clone(), step.kind == Kind::Insert))
            else {
                continue;
            };
            // Inserts go in groups of their own. Their order among the other requests does not matter.
            waiting.sort_by_key(|step| (step.kind == Kind::Insert) != inserts);
            let group = Vec::from_iter(waiting.drain(..group_length(&waiting)));

            let granted = tokio::select! {
                biased;
                () = lease.lost() => None,
                granted = self.write_until_settled(&lease, &group) => granted,
            };
            if granted.is_none() {
                // These writes may or may not have landed. End the lease, so that the scopes' next owners read what
                // did.
                lease.end();
            }
            for (position, step) in group.into_iter().enumerate() {
                let granted = granted.as_ref().and_then(|granted| granted.get(position).cloned());
                if step.kind == Kind::Commit {
                    self.changes.note(step.commit.fence().scope());
                }
                let _ = step.reply.send(granted.unwrap_or_else(|| Err(self.membership.lease_lost())));
            }
        }
        self.link.close().await;
    }

    async fn write_until_settled(
        &mut self,
        lease: &Lease,
        group: &[WriteRequest],
    ) -> Option<Vec<Result<bool>>> {
        self.number += 1;
        let mut failing_since = None;
        loop {
            match within(WRITE_TIMEOUT, self.write(lease, group)).await {
                Ok(granted) => return granted,
                Err(error)
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > self.lease_length =>
                {
                    tracing::error!(%error, "the database refuses this node's commits");
                    return None;
                }
                Err(_) => sleep(PAUSE).await,
            }
        }
    }

    async fn write(&mut self, lease: &Lease, group: &[WriteRequest]) -> Result<Option<Vec<Result<bool>>>> {
        let kinds = group.iter().map(|step| match step.kind {
            Kind::Acquire => "acquire",
            Kind::Commit | Kind::Insert => "commit",
            Kind::Release => "release",
            Kind::Leave => "leave",
        });
        let fences = group.iter().map(|step| step.commit.fence());
        let (scopes, epochs): (Vec<&[u8]>, Vec<i64>) =
            fences.map(|fence| (fence.scope().as_bytes(), fence.epoch().cast_signed())).unzip();
        let writes = group.iter().zip(1..).flat_map(|(step, position)| {
            step.commit.writes().map(move |(key, value)| (position, key, value))
        });
        let (positions, keys, values): (Vec<i32>, Vec<_>, Vec<_>) = writes.collect();
        if group.iter().all(|step| step.kind == Kind::Insert) {
            let insert = query_as::<_, (Vec<i32>, Vec<i32>)>(INSERT_GROUP).bind(lease.node());
            let mut connection = self.link.take().await?;
            let rows =
                insert.bind(scopes).bind(epochs).bind(keys).bind(values).fetch_all(&mut connection).await?;
            self.link.put_back(connection);
            // A group that is sent again finds its own keys. Whoever is refused reads the key, and learns whose it is.
            return Ok(rows.first().map(|(held, landed)| {
                let verdict = |position| match (held.contains(position), landed.contains(position)) {
                    (true, false) => Err(StoreError::KeyExists),
                    (_, has_landed) => Ok(has_landed),
                };
                positions.iter().map(verdict).collect()
            }));
        }
        let new_keys = group
            .iter()
            .zip(1..)
            .flat_map(|(step, position)| step.commit.new_keys().map(move |key| (position, key)));
        let (inserting, new_keys): (Vec<i32>, Vec<_>) = new_keys.unzip();
        let write =
            query_as::<_, (Option<Vec<bool>>, Vec<i32>)>(WRITE_GROUP).bind(lease.node()).bind(self.number);
        let write = write
            .bind(Vec::from_iter(kinds))
            .bind(scopes)
            .bind(epochs)
            .bind(positions)
            .bind(keys)
            .bind(values)
            .bind(inserting)
            .bind(new_keys);
        let mut connection = self.link.take().await?;
        // Fetch all rows, because only the message after the last row says that the transaction has committed.
        let written = write.fetch_all(&mut connection).await?.pop();
        self.link.put_back(connection);
        let Some((Some(granted), clashes)) = written else { return Ok(None) };
        self.membership.last_write.send_replace(Written { node: lease.node(), group: self.number });
        // A clash counts only if the request was not granted: a group that is sent again clashes with its own keys.
        let verdict = |(granted, position): (bool, i32)| {
            if !granted && clashes.contains(&position) { Err(StoreError::KeyExists) } else { Ok(granted) }
        };
        Ok(Some(granted.into_iter().zip(1..).map(verdict).collect()))
    }
}

/// How many of the first steps can go together: those of one lease, among which order does not matter.
fn group_length(steps: &[WriteRequest]) -> usize {
    let (mut scopes, mut keys, mut bytes) = (HashSet::new(), HashSet::new(), 0);
    let fitting = steps.iter().take_while(|&step| {
        let had_room = bytes < GROUP_BYTES;
        bytes += step.commit.bytes();
        had_room
            && step.lease.node() == steps[0].lease.node()
            && (step.kind == Kind::Insert) == (steps[0].kind == Kind::Insert)
            && scopes.insert(step.commit.fence().scope())
            && step.commit.writes().all(|(key, _)| keys.insert(key))
    });
    fitting.count()
}
