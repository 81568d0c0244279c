//! Where the database is, and how a connection to it is set up.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection, query};
use url::Url;

use crate::{Result, StoreError};

const PARAMETERS: [&str; 11] = [
    "application_name",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// How to open a [`PostgresStore`](super::PostgresStore). It prints as its URL, without the password.
#[derive(Clone)]
pub struct PostgresOptions {
    pub(super) connect: PgConnectOptions,
    pub(super) schema: String,
    pub(super) lease: Duration,
    shown: Url,
}

impl PostgresOptions {
    /// The lengths that a lease may have.
    #[doc(hidden)]
    pub const LEASES: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

    /// Reads a `postgres://` URL. What it leaves out comes from the `PG…` variables and `.pgpass`. Its parameter
    /// `schema` says where the tables are, by default in `relane`.
    pub fn from_url(url: &str) -> Result<Self> {
        // No message quotes the URL: a password that is not escaped can end up in any part of it.
        let malformed = |why: &str| StoreError::Failed(format!("its URL {why}"));
        let escape = "a password's punctuation must be escaped, as in %40 for @";
        let mut url =
            Url::parse(url).map_err(|error| malformed(&format!("is malformed ({error}); {escape}")))?;
        if !["postgres", "postgresql"].contains(&url.scheme()) || !url.has_authority() {
            return Err(malformed("must start with postgres://"));
        } else if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return Err(malformed(&format!("has a stray @ or #; {escape}")));
        } else if url.path().contains(['&', '=']) {
            return Err(malformed("needs a ? before its parameters"));
        }
        let (schemas, others): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(key, _)| key == "schema");
        if others.iter().any(|(key, _)| !PARAMETERS.contains(&key.as_str())) {
            return Err(malformed(&format!(
                "may have only the parameters {} and schema",
                PARAMETERS.join(", ")
            )));
        }
        let shown = without_password(&url);
        url.query_pairs_mut().clear().extend_pairs(others);
        let connect = PgConnectOptions::from_url(&url)
            .map_err(|_| malformed("has an invalid sslmode, port or escape"))?;
        let connect = with_checked_tls(connect, &url)?;
        let connect = match connect.get_application_name() {
            Some(_) => connect,
            None => connect.application_name("relane"),
        };
        let options = Self {
            connect: connect.disable_statement_logging(),
            schema: "relane".into(),
            lease: Duration::from_secs(10),
            shown,
        };
        schemas.into_iter().try_fold(options, |options, (_, schema)| options.with_schema(&schema))
    }

    /// Keeps the tables in this schema, so that one database can hold several stores.
    pub fn with_schema(self, schema: &str) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=63).contains(&schema.len()) || !schema.bytes().all(is_plain) {
            return Err(StoreError::Failed("a schema's name has 1 to 63 of a-z, 0-9 and _".into()));
        }
        Ok(Self { schema: schema.into(), ..self })
    }

    /// How long the others wait for this node when it falls silent. By default 10 s. It is brought within
    /// 1 s to 1 h.
    #[must_use]
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(*Self::LEASES.start(), *Self::LEASES.end()), ..self }
    }

    pub(super) async fn connection(&self) -> sqlx::Result<PgConnection> {
        let mut connection = self.connect.connect().await?;
        set_up(&mut connection, &self.schema).await?;
        Ok(connection)
    }
}

/// In these two cases `psql` refuses or verifies, and sqlx would accept any certificate.
fn with_checked_tls(connect: PgConnectOptions, url: &Url) -> Result<PgConnectOptions> {
    if std::env::var("PGSSLMODE").is_ok_and(|mode| !mode.is_empty() && mode.parse::<PgSslMode>().is_err()) {
        return Err(StoreError::Failed("PGSSLMODE names no mode; try verify-full".into()));
    }
    let root = url.query_pairs().find(|(key, _)| key == "sslrootcert").map(|(_, file)| file.into_owned());
    let root = root.or_else(|| std::env::var("PGSSLROOTCERT").ok()).filter(|root| !root.is_empty());
    Ok(match connect.get_ssl_mode() {
        PgSslMode::Require if root.is_some() => connect.ssl_mode(PgSslMode::VerifyCa),
        _ => connect,
    })
}

fn without_password(url: &Url) -> Url {
    let mut shown = url.clone();
    // It fails only for a URL without a host, which has no such password.
    let _ = shown.set_password(None);
    shown.query_pairs_mut().clear().extend_pairs(url.query_pairs().filter(|(key, _)| key != "password"));
    if shown.query() == Some("") {
        shown.set_query(None);
    }
    shown
}

/// Overrides whatever the server, the role or the URL has set.
pub(super) async fn set_up(connection: &mut PgConnection, schema: &str) -> sqlx::Result<()> {
    // Every query goes by a key, but a plan that was cached while a table was small would go on reading all of it.
    let settings = "
        SELECT set_config('search_path', quote_ident($1), false),
            set_config('synchronous_commit',
                CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,
                false),
            set_config('default_transaction_isolation', 'read committed', false),
            set_config('idle_in_transaction_session_timeout', '60s', false),
            set_config('plan_cache_mode', 'force_generic_plan', false),
            set_config('enable_seqscan', 'off', false),
            set_config('enable_bitmapscan', 'off', false),
            set_config('jit', 'off', false)";
    query(settings).bind(schema).execute(connection).await.map(drop)
}

impl fmt::Display for PostgresOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt(f)
    }
}

impl fmt::Debug for PostgresOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_printed() {
        for url in ["postgres://me:hunter2@db/app", "postgres://me@db/app?password=hunter2"] {
            assert_eq!(format!("{:?}", PostgresOptions::from_url(url)), "Ok(postgres://me@db/app)");
        }
        for password in ["a/hunter2", "12/hunter2", "12#hunter2", "12?hunter2", "a@b/hunter2", "%ffhunter2"] {
            let refusal = PostgresOptions::from_url(&format!("postgres://me:{password}@db/app"));
            assert!(refusal.is_err_and(|error| !error.to_string().contains("hunter2")), "{password}");
        }
    }

    #[test]
    fn a_root_certificate_is_used_even_if_tls_is_only_required() {
        let options =
            PostgresOptions::from_url("postgres://db/app?sslmode=require&sslrootcert=ca.pem").unwrap();
        assert!(matches!(options.connect.get_ssl_mode(), PgSslMode::VerifyCa));
        assert!(PostgresOptions::from_url("postgres://db/app&password=hunter2").is_err());
    }

    #[test]
    fn a_schema_or_parameter_that_could_mean_something_else_is_refused() {
        for query in ["schema=a%22b", "schema=", "schema=Relane", "sslmod=require", "sslmode=yes"] {
            assert!(PostgresOptions::from_url(&format!("postgres://db/app?{query}")).is_err(), "{query}");
        }
    }
}
