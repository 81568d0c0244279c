//! What a store offers beyond [`Store`](crate::Store) when several processes share it. This is between relane's
//! own crates, and may change.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};

use crate::Result;
pub use crate::lease::Lease;

/// One process, for as long as it keeps its lease.
pub type NodeId = i64;

/// A node whose lease has not run out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node {
    /// The node's id, which is never reused.
    pub id: NodeId,
    /// Whether it offers to take work on.
    pub serves: bool,
}

/// A message from another node, which waits for the answer.
#[derive(Debug)]
pub struct Question {
    /// What was sent.
    pub body: Vec<u8>,
    /// The lease of the node that it was meant for.
    pub lease: Lease,
    /// Where to send the answer.
    pub reply: oneshot::Sender<Vec<u8>>,
}

/// Why a question has no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Silence {
    /// The other node never got it, and never will.
    Undelivered,
    /// The other node may have received it.
    Unanswered,
}

/// The processes that share a store.
///
/// A scope whose fence is dropped without a release, or whose node is gone, is an *orphan* until it is acquired
/// or forgotten.
#[async_trait::async_trait]
pub trait Cluster: Send + Sync {
    /// This node's lease. Fails while it has none, or cannot reach the database.
    fn lease(&self) -> Result<Lease>;

    /// The live nodes as of a moment ago, including this one.
    fn nodes(&self) -> Arc<[Node]>;

    /// Whether no other node has a lease, as of now.
    async fn is_alone(&self) -> Result<bool>;

    /// Tells the others whether we take work on.
    fn set_serving(&self, serves: bool);

    /// The node that holds `scope`.
    async fn owner(&self, scope: &str) -> Result<Option<NodeId>>;

    /// Some of the orphans that follow `after`, in order.
    async fn orphans(&self, after: Option<&str>) -> Result<Vec<String>>;

    /// Removes those of the scopes that are still orphans.
    async fn forget(&self, scopes: &[String]) -> Result<()>;

    /// Delivers `body` at most once, and waits for the answer.
    async fn ask(&self, node: NodeId, body: Vec<u8>) -> Result<Vec<u8>, Silence>;

    /// Waits for the next question from another node. `None` once the store is closed.
    async fn next_question(&self) -> Option<Question>;

    /// A receiver that is notified when another node may have committed under `scope`.
    fn watch(&self, scope: &str) -> watch::Receiver<()>;
}
