//! Reading entries and scopes, on a pool of connections.
//!
//! After a failover a kept connection may lead to a server that has been left behind. So a read of entries also looks
//! for this node's last write, and counts only if that is there.

use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, PgPool, Postgres, query, query_as, query_scalar};

use super::link::within;
use super::membership::{Membership, Written};
use super::{PostgresOptions, session};
use crate::cluster::NodeId;
use crate::scan::PAGE_BYTES;
use crate::{MAX_KEY_BYTES, Page, Result, Scan, StoreError};

const CONNECTIONS: u32 = 8;
const PAGE_ENTRIES: usize = 1000;
const WAIT_FOR_CONNECTION: Duration = Duration::from_secs(5);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Reads {
    pub(super) pool: PgPool,
    membership: Arc<Membership>,
}

impl Reads {
    pub(super) fn new(options: &PostgresOptions, membership: Arc<Membership>) -> Self {
        let schema = options.schema.clone();
        // One extra connection, which the listener keeps.
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS + 1).acquire_timeout(WAIT_FOR_CONNECTION);
        let pool = pool.test_before_acquire(false).after_connect(move |connection, _| {
            let schema = schema.clone();
            // The pool drops a connection that is refused here, and makes another.
            let refusal = |error: StoreError| sqlx::Error::Protocol(error.to_string());
            Box::pin(async move { session::set_up(connection, &schema).await.map_err(refusal) })
        });
        Self { pool: pool.connect_lazy_with(options.connect.clone()), membership }
    }

    /// After a restart of the database every idle connection fails once, so `read` may run that often.
    async fn run<T, F>(&self, read: impl Fn(PoolConnection<Postgres>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let reading = within(READ_TIMEOUT, async {
            let mut tries = 0;
            loop {
                match read(self.pool.acquire().await?).await {
                    Err(StoreError::Unavailable(_)) if tries < CONNECTIONS => tries += 1,
                    done => return done,
                }
            }
        });
        tokio::select! {
            biased;
            outage = self.membership.out_of_reach() => Err(outage),
            read = reading => read,
        }
    }

    pub(super) async fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let get =
            "SELECT (SELECT value FROM entries WHERE key = $1) FROM groups WHERE node = $2 AND number >= $3";
        self.run(|mut connection| async move {
            let Written { node, group } = self.membership.written();
            let value =
                query_scalar(get).bind(key).bind(node).bind(group).fetch_optional(&mut *connection).await?;
            unless_out_of_date(value, connection)
        })
        .await
    }

    pub(super) async fn scan(&self, scan: &Scan) -> Result<Page> {
        self.run(|mut connection| async move {
            let page = page(&mut connection, scan, self.membership.written()).await?;
            unless_out_of_date(page, connection)
        })
        .await
    }

    pub(super) async fn owner(&self, scope: &str) -> Result<Option<NodeId>> {
        let owner = "SELECT node FROM scopes WHERE scope = $1 AND node IS NOT NULL";
        self.run(|mut connection| async move {
            Ok(query_scalar(owner).bind(scope.as_bytes()).fetch_optional(&mut *connection).await?)
        })
        .await
    }

    pub(super) async fn orphans(&self, after: Option<&str>) -> Result<Vec<String>> {
        let from = &after.map(|after| [after.as_bytes(), &[0]].concat()).unwrap_or_default();
        let orphans =
            "SELECT scope FROM scopes WHERE node IS NULL AND scope >= $1 ORDER BY node, scope LIMIT 1000";
        let orphans: Vec<Vec<u8>> = self
            .run(|mut connection| async move {
                Ok(query_scalar(orphans).bind(from).fetch_all(&mut *connection).await?)
            })
            .await?;
        Ok(orphans.into_iter().filter_map(|scope| String::from_utf8(scope).ok()).collect())
    }

    pub(super) async fn forget(&self, scopes: &[String]) -> Result<()> {
        let scopes = &Vec::from_iter(scopes.iter().map(String::as_bytes));
        let forget = "DELETE FROM scopes
            WHERE scope IN (SELECT scope FROM scopes WHERE scope = ANY ($1) AND node IS NULL FOR UPDATE SKIP LOCKED)";
        self.run(|mut connection| async move {
            Ok(query(forget).bind(scopes).execute(&mut *connection).await.map(drop)?)
        })
        .await
    }
}

pub(super) fn out_of_date() -> StoreError {
    StoreError::Unavailable("the server lacks this node's last write, or its lease has run out".into())
}

fn unless_out_of_date<T>(read: Option<T>, mut connection: PoolConnection<Postgres>) -> Result<T> {
    read.ok_or_else(|| {
        connection.close_on_drop();
        out_of_date()
    })
}

/// `None` if the server lacks what was `written`.
pub(super) async fn page(
    connection: &mut PgConnection,
    scan: &Scan,
    written: Written,
) -> Result<Option<Page>> {
    // A long value's length is known without fetching it, so the page ends before it is too large.
    let page = "
        SELECT key, value FROM groups LEFT JOIN (
            SELECT key, value,
                sum(octet_length(value)) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) - octet_length(value) AS before
            FROM entries WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3
        ) range ON before < $4
        WHERE node = $5 AND number >= $6 ORDER BY key";
    let limit = scan.limit.min(PAGE_ENTRIES);
    let page =
        query_as::<_, (Option<Vec<u8>>, Option<Vec<u8>>)>(page).bind(&scan.from).bind(end_of(&scan.prefix));
    let page = page.bind(limit as i64).bind(PAGE_BYTES as i64).bind(written.node).bind(written.group);
    let rows = page.fetch_all(connection).await?;
    if rows.is_empty() {
        return Ok(None);
    }
    // An empty range gives one row of NULLs.
    let entries = Vec::from_iter(rows.into_iter().filter_map(|(key, value)| key.zip(value)));
    let bytes: usize = entries.iter().map(|(_, value)| value.len()).sum();
    Ok(Some(Page { more: entries.len() == limit || bytes >= PAGE_BYTES, entries }))
}

/// The lowest key that follows all those with this prefix.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|&byte| byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        None => vec![u8::MAX; MAX_KEY_BYTES + 1],
    }
}
