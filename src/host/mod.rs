//! Opening a store, keeping it and handing it over; and the daemon.
//!
//! sled admits one process. The one that has the store open is its [`Host`], and serves the others over a socket. On
//! PostgreSQL each process is a host, and its executor finds the node that has a lane. A command uses a [`Client`],
//! which finds the host or becomes it, so the command does the same whoever the host is.

mod client;
pub(crate) mod daemon;
mod files;
mod location;
mod memos;
pub(crate) mod migrate;
mod open;
pub(crate) mod salvage;
mod signals;
pub(crate) mod traces;
mod user;

pub(crate) use self::client::{Client, Piece};
pub(crate) use self::location::{DEFAULT_STORE, StoreLocation, connect, may_hold_password};
pub(crate) use self::memos::use_memo;
use self::open::Host;
pub(crate) use self::open::list_tools;
pub(crate) use self::signals::{Signal, Signals};
use crate::Error;

type Result<T, E = HostError> = std::result::Result<T, E>;

/// Tells the person at the terminal something.
pub(crate) type Warn = fn(&str);

#[derive(Debug)]
pub(crate) enum HostError {
    Executor(Error),
    /// The store's folder, its host or its daemon cannot be used.
    Unreachable(String),
    /// The operating system refused something that has nothing to do with the store.
    Os(String),
}

impl<E: Into<Error>> From<E> for HostError {
    fn from(error: E) -> Self {
        Self::Executor(error.into())
    }
}
