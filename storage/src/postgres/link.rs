//! A connection of one task's own, so that it never queues behind readers.

use std::time::Duration;

use sqlx::PgConnection;

use super::PostgresOptions;
use crate::{Result, StoreError};

pub(super) struct Link {
    options: PostgresOptions,
    idle: Option<PgConnection>,
}

impl Link {
    pub(super) fn new(options: &PostgresOptions) -> Self {
        Self { options: options.clone(), idle: None }
    }

    /// Gives the connection. Unless it is [put back](Self::put_back), the next one is new.
    pub(super) async fn take(&mut self) -> Result<PgConnection> {
        match self.idle.take() {
            Some(connection) => Ok(connection),
            None => self.options.connection().await,
        }
    }

    pub(super) fn put_back(&mut self, connection: PgConnection) {
        self.idle = Some(connection);
    }

    /// Closes the connection cleanly, so that the server logs no complaint.
    pub(super) async fn close(self) {
        if let Some(connection) = self.idle {
            let _ = sqlx::Connection::close(connection).await;
        }
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(StoreError::Unavailable("the database does not answer".into()));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

// Hidden, so that sqlx is no part of the interface.
#[doc(hidden)]
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match &error {
            sqlx::Error::PoolClosed => Self::Closed,
            sqlx::Error::Database(refusal) => {
                match refusal.code().as_deref().and_then(|code| code.get(..2)) {
                    // SQLSTATE classes: a connection error, a deadlock, a lack of resources, or a server that is
                    // stopping or starting.
                    Some("08" | "40" | "53" | "57") => Self::Unavailable(refusal.message().into()),
                    _ => Self::Failed(refusal.message().into()),
                }
            }
            sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => Self::Failed(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
