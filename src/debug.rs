//! `Debug` for the public handles. They hold closures and secrets, so it shows only their type.

use std::fmt;

macro_rules! opaque {
    ($($(#[$condition:meta])* $path:path => $name:literal,)*) => {$(
        $(#[$condition])*
        impl fmt::Debug for $path {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name).finish_non_exhaustive()
            }
        }
    )*};
}

opaque! {
    crate::Agent => "Agent",
    crate::Builder => "Builder",
    crate::FnTool => "FnTool",
    crate::Invocation => "Invocation",
    crate::Relane => "Relane",
    crate::Subscription => "Subscription",
    crate::agent::History => "History",
    crate::model::TextStream => "TextStream",
    #[cfg(feature = "tools")]
    crate::tools::CommandTool => "CommandTool",
    #[cfg(feature = "mcp")]
    crate::tools::McpServer => "McpServer",
    #[cfg(feature = "tools")]
    crate::tools::Workspace => "Workspace",
}
