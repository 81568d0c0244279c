//! Where the database is, and how a connection to it is set up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use url::Url;

use super::session;
use super::tls::{Certificates, Relay};
use crate::{Result, StoreError};

/// These are read here, and not by sqlx.
const OWN_PARAMETERS: [&str; 2] = ["schema", "target_session_attrs"];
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
    /// Set if the server's certificate is to be checked against a root of the user's.
    certificates: Option<Certificates>,
    _relay: Option<Arc<Relay>>,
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
        let hosts = url.split(['/', '?']).nth(2).and_then(|authority| authority.rsplit('@').next());
        if hosts.is_some_and(|hosts| hosts.contains(',')) {
            return Err(malformed("may name only one host; give an address that follows the primary"));
        }
        let mut url =
            Url::parse(url).map_err(|error| malformed(&format!("is malformed ({error}); {escape}")))?;
        if !["postgres", "postgresql"].contains(&url.scheme()) || !url.has_authority() {
            return Err(malformed("must start with postgres://"));
        } else if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return Err(malformed(&format!("has a stray @ or #; {escape}")));
        } else if url.path().contains(['&', '=']) {
            return Err(malformed("needs a ? before its parameters"));
        }
        let (own, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
            url.query_pairs().into_owned().partition(|(key, _)| OWN_PARAMETERS.contains(&key.as_str()));
        if others.keys().any(|key| !PARAMETERS.contains(&key.as_str())) {
            let known = [&PARAMETERS[..], &OWN_PARAMETERS].concat().join(", ");
            return Err(malformed(&format!("may have only the parameters {known}")));
        }
        // Every connection is checked for the primary, whichever of these is asked for.
        if own
            .get("target_session_attrs")
            .is_some_and(|kind| !["any", "primary", "read-write"].contains(&&**kind))
        {
            return Err(malformed(
                "must have read-write, primary or any as target_session_attrs, since relane writes",
            ));
        }
        let shown = without_password(&url);
        url.query_pairs_mut().clear().extend_pairs(&others);
        let connect = PgConnectOptions::from_url(&url)
            .map_err(|_| malformed("has an invalid sslmode, port or escape"))?;
        let (connect, certificates) = with_checked_tls(connect, &others)?;
        let connect = match connect.get_application_name() {
            Some(_) => connect,
            None => connect.application_name("relane"),
        };
        let options = Self {
            // We read no floats, and PgBouncer refuses the `extra_float_digits` parameter.
            connect: connect.disable_statement_logging().extra_float_digits(None),
            schema: "relane".into(),
            lease: Duration::from_secs(10),
            shown,
            certificates,
            _relay: None,
        };
        match own.get("schema") {
            Some(schema) => options.with_schema(schema),
            None => Ok(options),
        }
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

    /// Starts the TLS relay if one is needed. Call this before connecting. The options and their clones keep it
    /// running.
    pub(super) fn with_tls_relay(self) -> Result<Self> {
        let Some(certificates) = &self.certificates else { return Ok(self) };
        let relay = Relay::start(&self.connect, certificates)?;
        Ok(Self { connect: relay.connect.clone(), _relay: Some(Arc::new(relay)), certificates: None, ..self })
    }

    pub(super) async fn connection(&self) -> Result<PgConnection> {
        let mut connection = self.connect.connect().await?;
        session::set_up(&mut connection, &self.schema).await?;
        Ok(connection)
    }
}

/// Applies `psql`'s TLS rules. sqlx alone would accept any certificate after a misspelt `PGSSLMODE`, or under `require`
/// even if a root certificate is given.
fn with_checked_tls(
    connect: PgConnectOptions,
    parameters: &BTreeMap<String, String>,
) -> Result<(PgConnectOptions, Option<Certificates>)> {
    if std::env::var("PGSSLMODE").is_ok_and(|mode| !mode.is_empty() && mode.parse::<PgSslMode>().is_err()) {
        return Err(StoreError::Failed("PGSSLMODE names no mode; try verify-full".into()));
    }
    let file = |name: &str| {
        let given = parameters.get(name).map(OsString::from);
        given
            .or_else(|| std::env::var_os(format!("PG{}", name.to_uppercase())))
            .filter(|file| !file.is_empty())
            .map(PathBuf::from)
    };
    let needs_tls =
        matches!(connect.get_ssl_mode(), PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull);
    let is_local = connect.get_socket().is_some() || connect.get_host().starts_with('/');
    Ok(match file("sslrootcert") {
        Some(root) if root.as_os_str() == "system" => {
            (connect.ssl_root_cert_from_pem(Vec::new()).ssl_mode(PgSslMode::VerifyFull), None)
        }
        Some(root) if needs_tls && !is_local => {
            (connect, Some(Certificates { root, client: file("sslcert"), client_key: file("sslkey") }))
        }
        _ => (connect, None),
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
        assert!(options.certificates.is_some_and(|certificates| certificates.root.ends_with("ca.pem")));
        assert!(PostgresOptions::from_url("postgres://db/app&password=hunter2").is_err());
    }

    #[test]
    fn a_schema_or_parameter_that_could_mean_something_else_is_refused() {
        for query in [
            "schema=a%22b",
            "schema=",
            "schema=Relane",
            "sslmod=require",
            "sslmode=yes",
            "target_session_attrs=standby",
        ] {
            assert!(PostgresOptions::from_url(&format!("postgres://db/app?{query}")).is_err(), "{query}");
        }
    }
}
