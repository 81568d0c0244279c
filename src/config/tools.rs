//! A `[tools.NAME]` table: a command tool, an HTTP tool, or changes to a built-in tool or an MCP server's.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::file::ToolTable;
use super::variables::Variables;
use super::{headers, set};
use crate::error::{check_name, suggestion};
use crate::policy::BASH;
use crate::tool::credentials::PublicUrl;
use crate::tool::http::HttpTool;
use crate::tool::mcp::check_address;
use crate::tools::CommandTool;
use crate::{Retry, ToolSpec, limits};

const USUAL_BACKOFF: Duration = Duration::from_secs(1);

/// Where the tool of a table comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Command,
    Http,
    Builtin,
    /// An MCP server that the settings name.
    Served,
    /// The MCP server that `relane mcp` wraps. The table has the name that the server gives the tool.
    Wrapped,
}

pub(super) struct ToolConfig {
    table: ToolTable,
    pub(super) kind: Kind,
}

impl ToolConfig {
    /// `otherwise` is what the name stands for if the table has no command and no URL.
    pub(super) fn check(name: &str, table: ToolTable, otherwise: Option<Kind>) -> Result<Self, String> {
        check_name("its name", name).map_err(|rejection| rejection.to_string())?;
        let kind = match (&table.command, &table.url) {
            (Some(_), Some(_)) => return Err("it has both a command and a url".into()),
            (Some(_), None) => Kind::Command,
            (None, Some(_)) => Kind::Http,
            (None, None) => otherwise.ok_or(match name.contains("__") {
                true => "it needs a command, or an MCP server that is named like the start of its name",
                false => {
                    r#"it is no built-in tool, so it needs a command, such as ["sh", "charge.sh"], or a url"#
                }
            })?,
        };
        let tool = Self { table, kind };
        tool.check_keys_fit_kind(name)?;
        tool.check_values()?;
        Ok(tool)
    }

    fn check_keys_fit_kind(&self, name: &str) -> Result<(), String> {
        let Self { table, kind } = self;
        let not_for_builtins = [
            ("parameters", table.parameters.is_some()),
            ("replay", table.replay.is_some()),
            ("probe", table.probe.is_some()),
            ("probe_url", table.probe_url.is_some()),
            ("access", table.access.is_some()),
            ("pass_env", table.pass_env.is_some()),
        ];
        let for_programs = [("detach", table.detach), ("sandbox", table.sandbox)];
        let has_program = *kind == Kind::Command || table.probe.is_some();
        let has_headers = !table.headers.is_empty() || table.bearer_token_env.is_some();
        Err(match not_for_builtins.iter().find(|(_, given)| *given) {
            _ if table.deferred.is_some() && !self.is_defined_here() => {
                r#""deferred" can be set only for a tool with a command or a url"#.into()
            }
            _ if let Some((key, _)) = for_programs.iter().find(|(_, given)| given.is_some())
                && *kind != Kind::Command
                && (name, *kind) != (BASH, Kind::Builtin) =>
            {
                format!("{key:?} can be set only for bash, and for a tool with a command")
            }
            Some((key, _)) if *kind == Kind::Builtin => {
                format!("{key:?} cannot be changed for a built-in tool")
            }
            _ if table.pass_env.is_some() && !has_program => {
                r#""pass_env" needs a command or a probe"#.into()
            }
            _ if table.lost_on_exit.is_some() && *kind != Kind::Command => {
                r#""lost_on_exit" can be set only for a tool with a command"#.into()
            }
            _ if has_headers && self.urls().next().is_none() => {
                "headers and bearer_token_env need a url or a probe_url".into()
            }
            _ => return Ok(()),
        })
    }

    /// What is wrong with the first name in `key` or `redact` that `schema` lacks. Without properties it lacks only paths.
    pub(super) fn unknown_argument(&self, schema: &Value) -> Option<String> {
        let known = schema["properties"].as_object().filter(|known| !known.is_empty());
        let lists = [("key", &self.table.key), ("redact", &self.table.redact)].into_iter();
        let mut named =
            lists.flat_map(|(list, names)| names.iter().flat_map(|it| &it.0).map(move |name| (list, name)));
        let (list, name) =
            named.find(|(_, name)| known.map_or(name.contains(['.', '/']), |it| !it.contains_key(*name)))?;
        Some(match known {
            Some(known) => {
                let hint = suggestion(name, known.keys().map(String::as_str));
                format!("its {list} names {name:?}, which is not among its parameters{hint}")
            }
            None => format!(
                "its {list} names {name:?}, but takes only top-level arguments. If that is one, declare it"
            ),
        })
    }

    fn check_values(&self) -> Result<(), String> {
        let table = &self.table;
        for url in self.urls().filter(|url| !url.contains("${")) {
            check_address(url, &table.headers, &[])?;
        }
        let has_probe = table.probe.is_some() || table.probe_url.is_some();
        Err(match table.parameters.as_ref().and_then(|schema| self.unknown_argument(&schema.0)) {
            Some(mistake) => mistake,
            _ if table.timeout.is_some_and(|timeout| timeout.0.is_zero()) => "its timeout is zero".into(),
            _ if table.key_ttl.is_some() && table.key.is_none() => "it has a key_ttl, but no key".into(),
            _ if table.key_ttl.is_some_and(|ttl| ttl.0.is_zero()) => "its key_ttl is zero".into(),
            _ if table.probe.is_some() && table.probe_url.is_some() => {
                "it has both a probe and a probe_url".into()
            }
            _ if table.probe_delay.is_some() && !has_probe && self.is_defined_here() => {
                "it has a probe_delay, but no probe".into()
            }
            _ if table.retry.is_some_and(|retry| retry.max >= limits::ATTEMPTS) => {
                format!("retry.max must be under {}", limits::ATTEMPTS)
            }
            _ if table.lost_on_exit.iter().flatten().any(|&status| status == 0) => {
                "lost_on_exit cannot have 0, which is success".into()
            }
            _ => return Ok(()),
        })
    }

    /// Whether the table makes a tool, and does not only change one.
    pub(super) fn is_defined_here(&self) -> bool {
        matches!(self.kind, Kind::Command | Kind::Http)
    }

    pub(super) fn passed_variables(&self) -> &[String] {
        self.table.pass_env.as_deref().unwrap_or_default()
    }

    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        headers::secret_variables(&self.table.headers, self.table.bearer_token_env.as_deref())
    }

    /// The programs of its command and its probe.
    pub(super) fn programs(&self) -> impl Iterator<Item = &String> {
        self.table.command.iter().chain(&self.table.probe).filter_map(|words| words.0.first())
    }

    fn urls(&self) -> impl Iterator<Item = &String> {
        self.table.url.iter().chain(&self.table.probe_url)
    }

    pub(super) fn redacted_arguments(&self) -> Option<Vec<String>> {
        self.table.redact.as_ref().map(|names| names.0.clone())
    }

    pub(super) fn joins_sandbox(&self) -> Option<bool> {
        self.table.sandbox
    }

    pub(super) fn detach(&self) -> Option<bool> {
        self.table.detach
    }

    pub(super) fn is_deferred(&self) -> bool {
        self.table.deferred == Some(true)
    }

    pub(super) fn is_called_exclusive(&self) -> bool {
        self.table.exclusive == Some(true)
    }

    pub(super) fn is_called_destructive(&self) -> bool {
        self.table.destructive == Some(true)
    }

    /// The table's programs as a tool. If that is only a probe, it is the probe for a tool of another kind.
    pub(super) fn command_tool(&self, name: &str) -> Option<CommandTool> {
        let table = &self.table;
        let tool =
            CommandTool::new(self.bare_spec(name), &table.command.as_ref().or(table.probe.as_ref())?.0);
        let lost = table.lost_on_exit.iter().flatten().map(|&status| i32::from(status));
        let tool = tool.passing_env(self.passed_variables()).lost_on_exit(lost);
        Some(match &table.probe {
            Some(probe) => tool.with_probe(&probe.0),
            None => tool,
        })
    }

    /// The tools that post to `url` and to `probe_url`.
    pub(super) fn http_tools(
        &self,
        name: &str,
        variables: &mut Variables,
        public_url: &PublicUrl,
    ) -> [Option<HttpTool>; 2] {
        [&self.table.url, &self.table.probe_url].map(|url| {
            let address = self.address(url.as_ref()?, variables);
            Some(HttpTool::new(self.bare_spec(name), address, public_url.clone()))
        })
    }

    /// Why its requests cannot be made in this environment.
    pub(super) fn why_unusable(&self, variables: &mut Variables) -> Option<String> {
        self.urls().filter_map(|url| self.address(url, variables).err()).last()
    }

    fn address(
        &self,
        url: &str,
        variables: &mut Variables,
    ) -> Result<(String, BTreeMap<String, String>), String> {
        let headers =
            headers::expand(&self.table.headers, self.table.bearer_token_env.as_deref(), variables)?;
        Ok((variables.expand(url)?, headers))
    }

    fn bare_spec(&self, name: &str) -> ToolSpec {
        ToolSpec { deferred: self.is_deferred(), ..ToolSpec::new(name, "") }
    }

    pub(super) fn declare(&self, spec: &mut ToolSpec) {
        let table = &self.table;
        set(&mut spec.description, table.description.clone());
        set(&mut spec.parameters, table.parameters.as_ref().map(|schema| schema.0.clone()));
        set(&mut spec.replay, table.replay);
        set(&mut spec.access, table.access);
        set(&mut spec.destructive, table.destructive);
        set(&mut spec.exclusive, table.exclusive);
        set(&mut spec.timeout, table.timeout.map(|span| Some(span.0)));
        spec.timeout_is_ceiling = table.timeout.is_some();
        set(&mut spec.probe_delay, table.probe_delay.map(|span| span.0));
        spec.needs_probe_delay &= table.probe_delay.is_none();
        set(&mut spec.on_unknown, table.on_unknown.map(Some));
        set(&mut spec.on_repeat, table.on_repeat.map(Some));
        set(&mut spec.key, table.key.as_ref().map(|key| key.0.clone()));
        spec.approval_timeout = table.approval_timeout.map(|span| span.0);
        set(&mut spec.key_ttl, table.key_ttl.map(|span| span.0));
        let retry = table.retry.map(|it| Retry::new(it.max, it.backoff.map_or(USUAL_BACKOFF, |span| span.0)));
        set(&mut spec.retry, retry.map(Some));
    }
}
