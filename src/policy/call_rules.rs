//! The operator's `[[rules]]`, as the machine sees them.

use serde_json::Value;

use crate::record::Ruling;

/// A tool has two names: ours, and its own. They differ for a tool of a wrapped MCP server.
pub(crate) trait CallRules: std::fmt::Debug + Send + Sync {
    fn are_about(&self, tool: [&str; 2]) -> bool;

    /// The rules that match the call, and those of which that cannot be told, in order. It may take a while.
    fn matching(&self, tool: [&str; 2], args: &Value) -> Vec<Ruling>;
}
