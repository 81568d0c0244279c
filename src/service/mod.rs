//! The operations.

pub(crate) mod credentials;
pub(crate) mod environment;
