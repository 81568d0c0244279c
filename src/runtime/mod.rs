//! Carries out what the machine decides: an actor for each busy lane, its jobs, and the public handles.

mod actor;
mod attempt;
mod builder;
mod feed;
mod hooks;
mod jobs;
mod lane;
mod mailbox;
mod relane;
mod shared;
#[cfg(test)]
mod tests;

pub use self::builder::Builder;
pub use self::feed::{Subscription, Update};
pub use self::hooks::{Approver, BeforeTool};
pub use self::lane::Lane;
pub use self::relane::Relane;
