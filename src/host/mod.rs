//! Opening a store, keeping it and handing it over; and the daemon.

pub(crate) mod client;
pub(crate) mod daemon;
pub(crate) mod files;
pub(crate) mod location;
pub(crate) mod signals;
pub(crate) mod token;
pub(crate) mod user;
