//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};

use relane_storage::{PostgresOptions, PostgresStore, StoreError};

use crate::Rejection;
use crate::socket::Connection;

pub(crate) const DEFAULT_STORE: &str = ".relane";

#[derive(Debug, Clone)]
pub(crate) enum StoreLocation {
    Folder(PathBuf),
    Database(Box<PostgresOptions>),
}

impl StoreLocation {
    /// Parses a folder or a database URL. This is not left to clap, whose errors would quote a password.
    pub(crate) fn parse(flag: &str, given: &Path) -> Result<Self, Rejection> {
        if is_url(given) {
            return match PostgresOptions::from_url(given.to_string_lossy().trim()) {
                Ok(options) => Ok(Self::Database(Box::new(options))),
                Err(StoreError::Failed(why)) => Err(Rejection::at(flag, why)),
                Err(other) => Err(Rejection::at(flag, other)),
            };
        } else if has_settings(&given.to_string_lossy()) {
            return Err(Rejection::at(flag, "give a database as a URL, such as postgres://USER@HOST/NAME"));
        } else if given.exists() && !given.is_dir() {
            return Err(Rejection::at(given.display(), "a store is a folder, and this is a file"));
        }
        Ok(Self::Folder(given.into()))
    }

    /// Where this machine keeps the token and the output files.
    pub(crate) fn folder(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::Database(_) => Path::new(DEFAULT_STORE),
        }
    }

    pub(crate) fn is_database(&self) -> bool {
        matches!(self, Self::Database(_))
    }

    /// Connects to the process that has a folder's store open, if one has.
    pub(super) async fn find_host(&self) -> Option<Connection> {
        let Self::Folder(folder) = self else { return None };
        Connection::to_host_of(folder).await.ok()
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Database(options) => options.fmt(f),
        }
    }
}

/// Whether `given` looks like a URL, even a mistyped one, which must not become a folder named after a password.
fn is_url(given: &Path) -> bool {
    let given = given.to_string_lossy();
    let has_credentials = given.split_once(':').is_some_and(|(_, rest)| rest.contains('@'));
    has_credentials
        || given.contains("://")
        || given.starts_with("postgres:")
        || given.starts_with("postgresql:")
}

/// Whether `given` is a `key=value` connection string, the other form that PostgreSQL's own programs accept.
fn has_settings(given: &str) -> bool {
    given
        .split_whitespace()
        .any(|word| ["host=", "dbname=", "password="].iter().any(|key| word.starts_with(key)))
}

/// Whether a message must not quote this argument.
pub(crate) fn may_hold_password(argument: &str) -> bool {
    is_url(argument.as_ref()) || has_settings(argument)
}

/// Opens a PostgreSQL store, and adds the database's name to any error in reaching it.
pub(crate) async fn connect(options: PostgresOptions) -> Result<PostgresStore, StoreError> {
    let place = options.to_string();
    PostgresStore::open(options).await.map_err(|error| match error {
        StoreError::Failed(why) => StoreError::Failed(format!("{place}: {why}")),
        StoreError::Unavailable(why) => StoreError::Unavailable(format!("{place}: {why}")),
        other => other,
    })
}
