//! What every operation declares.

use serde::{Deserialize, Serialize};

use super::access::Access;
use super::error::Result;

/// One thing that can be asked of a store. The value is its input.
///
/// It answers with any number of items, sent as they are found, and then with one output.
pub(crate) trait Operation: Sized + Send + 'static {
    /// What the caller must be allowed. The operation can reach the store only through this.
    type Access: Access;
    /// `()` if it sends no items.
    type Item: Send + 'static;
    type Output: Send + 'static;

    const TOOL_USE: ToolUse = ToolUse::None;
    /// Whether a missing store is created for it. Otherwise it runs on an empty one, in memory.
    const CREATES_STORE: bool = false;
    /// Whether a second run begins with the same items as the first, so that a client can skip those that it has.
    const REPEATS_ITEMS: bool = false;

    /// Whether a client may send it again when the first answer is lost.
    fn is_repeatable(&self) -> bool;

    /// Whether it may take as long as a run does.
    fn waits(&self) -> bool {
        false
    }

    /// Moves its cursor, if it has one, so that a second run would start after `item`.
    fn advance(&mut self, _item: &Self::Item) {}

    fn run(
        self,
        access: Self::Access,
        items: Items<'_, Self>,
    ) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// How an operation depends on the tools, and so on the settings that define them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToolUse {
    None,
    /// It reads how they are declared.
    Consults,
    /// It may run them.
    Starts,
}

/// A piece of an answer that comes before the output.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Part<T> {
    Item(T),
    /// For the person who asked.
    Warning(String),
}

/// Where a door takes the pieces of an answer.
#[async_trait::async_trait]
pub(crate) trait Sink<T>: Send {
    /// Waits while the caller is behind, and fails once the caller has gone.
    async fn put(&mut self, part: Part<T>) -> Result<()>;

    /// Completes once the caller has gone.
    async fn closed(&mut self);
}

pub(super) type Items<'a, O> = &'a mut dyn Sink<<O as Operation>::Item>;

impl<T> dyn Sink<T> + '_ {
    pub(super) async fn send(&mut self, item: T) -> Result<()> {
        self.put(Part::Item(item)).await
    }

    pub(super) async fn send_all(&mut self, items: Vec<T>) -> Result<()> {
        for item in items {
            self.send(item).await?;
        }
        Ok(())
    }

    pub(super) async fn warn(&mut self, warning: impl Into<String>) -> Result<()> {
        self.put(Part::Warning(warning.into())).await
    }
}

/// Keeps the items, and drops the warnings.
#[async_trait::async_trait]
impl<T: Send> Sink<T> for Vec<T> {
    async fn put(&mut self, part: Part<T>) -> Result<()> {
        if let Part::Item(item) = part {
            self.push(item);
        }
        Ok(())
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
