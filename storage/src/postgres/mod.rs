//! The store on PostgreSQL. `docs/cluster.md` gives the reasoning, and `schema.sql` the tables.

mod changes;
mod link;
mod listener;
mod mail;
mod membership;
mod options;
mod reads;
mod schema;
mod session;
mod tls;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::{Connection, query, query_scalar};
use tokio::sync::{Mutex, mpsc, watch};

use self::changes::Changes;
use self::link::{Link, within};
use self::listener::Notifier;
use self::mail::Mail;
use self::membership::Membership;
pub use self::options::PostgresOptions;
use self::reads::Reads;
use self::writer::Writer;
use crate::admin::{Admin, Reclaimed, embedded};
use crate::cluster::{Cluster, Lease, Node, NodeId, Question, Silence};
use crate::{Commit, Fence, Page, Result, Scan, Store};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const QUESTIONS_WAITING: usize = 1024;

/// A store in a PostgreSQL database, for any number of processes at once.
///
/// Each holds a lease on the database's clock, and its scopes last as long as that. When the database is out of
/// reach, operations fail with [`StoreError::Unavailable`](crate::StoreError::Unavailable), and the store comes
/// back by itself.
///
/// ```no_run
/// use relane_storage::{PostgresOptions, PostgresStore};
///
/// # async fn open() -> relane_storage::Result<()> {
/// let store = PostgresStore::open(PostgresOptions::from_url("postgres://relane@db/agents")?).await?;
/// # Ok(()) }
/// ```
pub struct PostgresStore {
    options: PostgresOptions,
    membership: Arc<Membership>,
    writer: Writer,
    reads: Reads,
    changes: Arc<Changes>,
    mail: Arc<Mail>,
    questions: Mutex<mpsc::Receiver<Question>>,
}

impl PostgresStore {
    /// Connects, creates the tables if there are none, and takes a lease.
    pub async fn open(options: PostgresOptions) -> Result<Self> {
        let options = options.with_tls_relay()?;
        let mut link = Link::new(&options);
        let joining = async {
            let mut connection = link.take().await?;
            // Open a second connection, the only way to detect a pooler that shares sessions.
            options.connection().await?.close().await?;
            schema::prepare(&mut connection, &options.schema).await?;
            link.put_back(connection);
            Membership::join(&options, &mut link).await
        };
        let (membership, changes) = (within(CONNECT_TIMEOUT, joining).await?, Arc::new(Changes::new()));
        let reads = Reads::new(&options, membership.clone());
        let notifier = Notifier { pool: reads.pool.clone(), channel: options.schema.clone() };
        let (mail, (asked, questions)) =
            (Arc::new(Mail::new(notifier.clone(), membership.clone())), mpsc::channel(QUESTIONS_WAITING));
        let store = Self {
            writer: Writer::start(&options, link, membership.clone(), changes.clone()),
            membership: membership.clone(),
            changes: changes.clone(),
            mail: mail.clone(),
            questions: Mutex::new(questions),
            options,
            reads,
        };
        tokio::spawn(async move {
            tokio::select! {
                () = membership.closed.cancelled() => {}
                () = notifier.keep_listening(&membership, &changes, &mail) => {}
                () = changes.keep_announcing(&notifier, &membership) => {}
                () = changes.keep_waking(&membership) => {}
                () = mail.keep_reading(&asked) => {}
            }
        });
        Ok(store)
    }

    /// Writes every entry, as of one moment, into `target`. Commits go on meanwhile.
    #[doc(hidden)]
    pub async fn copy_to(&self, target: &dyn Store) -> Result<()> {
        let (fence, mut scan) = (target.acquire("").await?, Scan::prefix([]));
        let written = self.membership.written();
        let mut connection = within(CONNECT_TIMEOUT, self.options.connection()).await?;
        let mut snapshot = connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        loop {
            let page = within(reads::READ_TIMEOUT, reads::page(&mut snapshot, &scan, written)).await?;
            let page = page.ok_or_else(reads::out_of_date)?;
            let Some((last, _)) = page.entries.last() else { break };
            scan = scan.after(last);
            let mut commit = Commit::new(fence.clone());
            page.entries.into_iter().for_each(|(key, value)| commit.put(key, value));
            target.commit(commit).await?;
        }
        snapshot.commit().await?;
        target.release(&fence).await
    }

    /// The size of its entries on the database's disk.
    #[doc(hidden)]
    pub async fn bytes(&self) -> Result<u64> {
        let size = query_scalar::<_, i64>("SELECT pg_total_relation_size('entries')");
        within(reads::READ_TIMEOUT, async { Ok(size.fetch_one(&self.reads.pool).await?.cast_unsigned()) })
            .await
    }

    /// Closes the store, and drops its schema with all that is in it.
    #[doc(hidden)]
    pub async fn destroy(&self) -> Result<()> {
        self.close().await;
        schema::remove(&mut self.options.connection().await?, &self.options.schema).await
    }
}

#[async_trait::async_trait]
impl Store for PostgresStore {
    async fn acquire(&self, scope: &str) -> Result<Fence> {
        self.writer.acquire(scope).await
    }

    async fn release(&self, fence: &Fence) -> Result<()> {
        self.writer.release(fence).await
    }

    async fn commit(&self, commit: Commit) -> Result<()> {
        self.writer.commit(commit).await
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.reads.get(key).await
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        self.reads.scan(&scan).await
    }

    async fn close(&self) {
        let lease = self.membership.held_lease();
        self.membership.stop();
        let leaving = async {
            // If this fails, the other nodes only have to wait until the lease has run out.
            query("DELETE FROM nodes WHERE id = $1").bind(lease?.node()).execute(&self.reads.pool).await?;
            self.reads.pool.close().await;
            Ok(())
        };
        let _ = within(CLOSE_TIMEOUT, leaving).await;
    }

    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }
}

#[async_trait::async_trait]
impl Cluster for PostgresStore {
    fn lease(&self) -> Result<Lease> {
        self.membership.check_reach().and_then(|()| self.membership.held_lease())
    }

    fn nodes(&self) -> Arc<[Node]> {
        self.membership.nodes.borrow().clone()
    }

    async fn is_alone(&self) -> Result<bool> {
        let alone = query_scalar(
            "SELECT NOT EXISTS (SELECT FROM nodes WHERE id <> $1 AND expires > clock_timestamp())",
        );
        let alone = alone.bind(self.lease()?.node()).fetch_one(&self.reads.pool);
        within(reads::READ_TIMEOUT, async { Ok(alone.await?) }).await
    }

    fn set_serving(&self, serves: bool) {
        self.membership.serving.send_replace(serves);
    }

    async fn owner(&self, scope: &str) -> Result<Option<NodeId>> {
        self.reads.owner(scope).await
    }

    async fn orphans(&self, after: Option<&str>) -> Result<Vec<String>> {
        self.reads.orphans(after).await
    }

    async fn forget(&self, scopes: &[String]) -> Result<()> {
        self.reads.forget(scopes).await
    }

    async fn ask(&self, node: NodeId, body: Vec<u8>) -> Result<Vec<u8>, Silence> {
        self.mail.ask(node, body).await
    }

    async fn next_question(&self) -> Option<Question> {
        self.questions.lock().await.recv().await
    }

    fn watch(&self, scope: &str) -> watch::Receiver<()> {
        self.changes.watch(scope)
    }
}

impl std::fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.options).finish()
    }
}

impl Drop for PostgresStore {
    fn drop(&mut self) {
        self.membership.stop();
    }
}

#[async_trait::async_trait]
impl Admin for PostgresStore {
    async fn size(&self) -> Result<u64> {
        self.bytes().await
    }

    /// Always healthy: the store reconnects by itself, so no failure is final.
    async fn check_health(&self) -> Result<()> {
        Ok(())
    }

    async fn reclaim_space(&self) -> Result<Option<Reclaimed>> {
        Ok(None)
    }

    async fn back_up(&self, folder: &Path) -> Result<()> {
        let folder = folder.to_owned();
        let opened = tokio::task::spawn_blocking(move || embedded::open(&folder)).await;
        self.copy_to(&opened.map_err(|error| crate::StoreError::Failed(error.to_string()))??).await
    }
}
