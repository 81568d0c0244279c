//! What one of the operator's rules says about a call.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::display_as_json_name;

/// What a rule does with the calls that it matches. Each beats those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Permission {
    /// They need no approval.
    Allow,
    /// They need it, even in a run that was approved in advance.
    Ask,
    /// They do not run.
    Deny,
}

display_as_json_name!(Permission);

/// The rule that decides about a call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ruling {
    /// Its place among the settings' rules at the time, from 1.
    pub number: usize,
    /// What it matches, as it was written.
    pub text: String,
    /// What it does with the call.
    pub then: Permission,
    /// Why it could not be told whether the rule matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} ({}) ", self.number, self.text)?;
        match (&self.error, self.then) {
            (Some(error), _) => write!(f, "asks for approval, since {error}"),
            (_, Permission::Allow) => f.write_str("allows it"),
            (_, Permission::Ask) => f.write_str("asks for approval"),
            (_, Permission::Deny) => f.write_str("denies it"),
        }
    }
}
