//! The keys of `relane.toml`, and the values that each takes.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use relane_storage::PostgresOptions;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use super::agents::AgentTable;
use super::mcp::McpTable;
use super::models::ModelTable;
use super::rules::RuleTable;
use super::sandbox::SandboxTable;
use super::schedules::ScheduleTable;
use super::serving::{RetentionTable, ServeTable, TokenTable};
use crate::record::NANOS_PER_UNIT;
use crate::{Access, Approval, Capability, OnRepeat, OnUnknown, Replay, limits};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub(super) workspace: Option<Spanned<PathBuf>>,
    pub(super) approval: Option<Approval>,
    pub(super) approval_timeout: Option<Span>,
    pub(super) sandbox: Option<SandboxTable>,
    pub(super) schedules: BTreeMap<String, Spanned<ScheduleTable>>,
    pub(super) rules: Vec<Spanned<RuleTable>>,
    pub(super) wait_for_tool: Option<Span>,
    pub(super) on_unknown: OnUnknown,
    pub(super) on_repeat: OnRepeat,
    pub(super) capability: Capability,
    pub(super) concurrency: Option<Count>,
    pub(super) max_processes: Option<Count>,
    pub(super) pass_env: Vec<String>,
    pub(super) detach: bool,
    pub(super) tools: BTreeMap<String, Spanned<ToolTable>>,
    pub(super) mcp: BTreeMap<String, Spanned<McpTable>>,
    pub(super) mcp_servers: Option<Spanned<String>>,
    pub(super) models: BTreeMap<String, Spanned<ModelTable>>,
    pub(super) agents: BTreeMap<String, Spanned<AgentTable>>,
    pub(super) tokens_per_credit: Option<NonZeroU64>,
    pub(super) lease: Option<LeaseLength>,
    pub(super) serve: ServeTable,
    pub(super) retention: Option<RetentionTable>,
    pub(super) tokens: BTreeMap<String, Spanned<TokenTable>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [tools.charge]")]
pub(super) struct ToolTable {
    pub(super) command: Option<Words>,
    pub(super) description: Option<String>,
    pub(super) parameters: Option<Schema>,
    pub(super) replay: Option<Replay>,
    pub(super) probe: Option<Words>,
    pub(super) probe_delay: Option<Span>,
    pub(super) timeout: Option<Span>,
    pub(super) exclusive: Option<bool>,
    pub(super) destructive: Option<bool>,
    pub(super) access: Option<Access>,
    pub(super) on_unknown: Option<OnUnknown>,
    pub(super) on_repeat: Option<OnRepeat>,
    pub(super) pass_env: Option<Vec<String>>,
    pub(super) detach: Option<bool>,
    pub(super) deferred: Option<bool>,
    pub(super) url: Option<String>,
    pub(super) probe_url: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) bearer_token_env: Option<String>,
    pub(super) key: Option<Texts>,
    pub(super) sandbox: Option<bool>,
    pub(super) redact: Option<Texts>,
    pub(super) approval_timeout: Option<Span>,
    pub(super) key_ttl: Option<Span>,
    pub(super) retry: Option<RetryTable>,
    pub(super) lost_on_exit: Option<Vec<u8>>,
}

/// An amount of money, in billionths.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Money(pub(super) u64);

impl TryFrom<Value> for Money {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let amount = value.as_f64().filter(|amount| (0.0..=1e9).contains(amount));
        let nanos = amount.map(|amount| (amount * NANOS_PER_UNIT as f64).round() as u64);
        nanos
            .map(Self)
            .ok_or_else(|| format!("expected an amount without a currency, such as 1.25, found {value}"))
    }
}

/// One text, or a list of them.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Texts(pub(super) Vec<String>);

impl TryFrom<Value> for Texts {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let names = if value.is_string() { Value::Array(vec![value]) } else { value };
        let names = Vec::<String>::deserialize(names).ok();
        let names = names.filter(|names| !names.is_empty() && names.iter().all(|name| !name.is_empty()));
        names.map(Self).ok_or(r#"expected one or more texts, as in ["a", "b"]"#)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table, such as { max = 3, backoff = "1s" }"#)]
pub(super) struct RetryTable {
    pub(super) max: u32,
    pub(super) backoff: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Count(pub(super) usize);

impl TryFrom<Value> for Count {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let count = value.as_u64().and_then(|count| usize::try_from(count).ok());
        let count = count.filter(|count| (1..=limits::CALLS_IN_BATCH).contains(count));
        count
            .map(Self)
            .ok_or_else(|| format!("expected a number from 1 to {}, found {value}", limits::CALLS_IN_BATCH))
    }
}

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Words(pub(crate) Vec<String>);

impl TryFrom<Value> for Words {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let words = Vec::<String>::deserialize(value)
            .ok()
            .filter(|words| words.first().is_some_and(|program| !program.is_empty()));
        words.map(|words| Self(words.iter().map(|word| crate::home::expand_word(word)).collect())).ok_or(
            r#"expected a program and its arguments as a list of strings, such as ["sh", "charge.sh"]"#,
        )
    }
}

/// A length of time. It needs a unit, as a bare 500 could be seconds or milliseconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Span(pub(crate) Duration);

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        // humantime would read "2M" as two months.
        let text = value.as_str().filter(|text| !text.contains('M'));
        let span = text.and_then(|text| humantime::parse_duration(text).ok());
        span.map(Self)
            .ok_or_else(|| format!(r#"expected a time with its unit, such as "30s" or "2m", found {value}"#))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Span")]
pub(super) struct LeaseLength(pub(super) Duration);

impl TryFrom<Span> for LeaseLength {
    type Error = String;

    fn try_from(Span(length): Span) -> Result<Self, String> {
        let [least, most] = [PostgresOptions::LEASES.start(), PostgresOptions::LEASES.end()]
            .map(|end| humantime::format_duration(*end));
        PostgresOptions::LEASES
            .contains(&length)
            .then_some(Self(length))
            .ok_or(format!("expected a lease of {least} to {most}"))
    }
}

/// A JSON Schema, as a table or as JSON in a string.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Schema(pub(super) Value);

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let schema = match value {
            Value::String(json) => {
                serde_json::from_str(&json).map_err(|error| format!("not valid JSON: {error}"))?
            }
            table => table,
        };
        jsonschema::validator_for(&schema).map_err(|error| format!("not a JSON Schema: {error}"))?;
        Ok(Self(schema))
    }
}
