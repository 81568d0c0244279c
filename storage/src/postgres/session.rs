//! Setting a new connection up, and refusing one that cannot be trusted.

use sqlx::{AssertSqlSafe, PgConnection, Row, raw_sql};

use crate::{Result, StoreError};

const STANDBY: &str =
    "the server is a standby, whose data may be out of date; the address must lead to the primary";
const READ_ONLY: &str = "the server takes no writes";
const SHARED: &str = "two connections share one session, as behind a pooler in transaction mode. relane needs \
    session mode, since its durable commits, its prepared statements and LISTEN all depend on keeping a session";

/// Sets the session's parameters, overriding the server, the role and the URL. `schema` must be validated.
///
/// It is one plain query, so that even a pooler that shares sessions answers it.
pub(super) async fn set_up(connection: &mut PgConnection, schema: &str) -> Result<()> {
    // Sequential scans are off: every query uses a key, but a plan cached while a table was small would scan all of it.
    let settings = format!(
        "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean,
            current_setting('relane.session', true) IS NOT DISTINCT FROM 'taken',
            set_config('relane.session', 'taken', false),
            set_config('search_path', quote_ident('{schema}'), false),
            set_config('synchronous_commit',
                CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
                false),
            set_config('default_transaction_isolation', 'read committed', false),
            set_config('idle_in_transaction_session_timeout', '60s', false),
            set_config('plan_cache_mode', 'force_generic_plan', false),
            set_config('enable_seqscan', 'off', false),
            set_config('enable_bitmapscan', 'off', false),
            set_config('jit', 'off', false)"
    );
    let found = raw_sql(AssertSqlSafe(settings)).fetch_one(connection).await?;
    match (found.try_get(0)?, found.try_get(1)?, found.try_get(2)?) {
        // These two are temporary around a failover, so they count as `Unavailable`.
        (true, _, _) => Err(StoreError::Unavailable(STANDBY.into())),
        (_, true, _) => Err(StoreError::Unavailable(READ_ONLY.into())),
        (_, _, true) => Err(StoreError::Failed(SHARED.into())),
        _ => Ok(()),
    }
}
