//! A `[tools.NAME]` table: a command tool, or changes to a built-in one or an MCP server's.

use super::file::ToolTable;
use super::set;
use crate::ToolSpec;
use crate::error::check_name;
use crate::policy::BASH;
use crate::tools::CommandTool;

pub(super) struct ToolConfig(ToolTable);

impl ToolConfig {
    pub(super) fn check(
        name: &str,
        table: ToolTable,
        builtin: &[String],
        is_served: bool,
    ) -> Result<Self, String> {
        check_name("its name", name).map_err(|rejection| rejection.to_string())?;
        let only_for_commands = [
            ("parameters", table.parameters.is_some()),
            ("replay", table.replay.is_some()),
            ("probe", table.probe.is_some()),
            ("access", table.access.is_some()),
            ("pass_env", table.pass_env.is_some()),
        ];
        match (&table.command, only_for_commands.iter().find(|(_, given)| *given)) {
            _ if table.timeout.is_some_and(|timeout| timeout.0.is_zero()) => {
                Err("its timeout is zero".into())
            }
            (None, _)
                if table.deferred.is_some() && (is_served || builtin.iter().any(|known| known == name)) =>
            {
                Err(r#""deferred" can be set only for a tool with a command"#.into())
            }
            (None, _) if table.detach.is_some() && name != BASH => {
                Err(r#""detach" can be set only for bash, and for a tool with a command"#.into())
            }
            (None, _) if is_served && (table.probe.is_some() || table.pass_env.is_some()) => {
                Err(r#""probe" and "pass_env" cannot be set for the tool of an MCP server"#.into())
            }
            (None, _) if is_served => Ok(Self(table)),
            (None, _) if name.contains("__") => {
                Err("it needs a command, or an MCP server that is named like the start of its name".into())
            }
            (None, _) if !builtin.iter().any(|known| known == name) => {
                Err(r#"it is no built-in tool, so it needs a command, such as ["sh", "charge.sh"]"#.into())
            }
            (None, Some((key, _))) => Err(format!("{key:?} cannot be changed for a built-in tool")),
            (Some(_), _) if table.probe_delay.is_some() && table.probe.is_none() => {
                Err("it has a probe_delay, but no probe".into())
            }
            _ => Ok(Self(table)),
        }
    }

    pub(super) fn has_command(&self) -> bool {
        self.0.command.is_some()
    }

    pub(super) fn passed_variables(&self) -> &[String] {
        self.0.pass_env.as_deref().unwrap_or_default()
    }

    /// The programs of its command and its probe.
    pub(super) fn programs(&self) -> impl Iterator<Item = &String> {
        self.0.command.iter().chain(&self.0.probe).filter_map(|words| words.0.first())
    }

    pub(super) fn detach(&self) -> Option<bool> {
        self.0.detach
    }

    pub(super) fn command_tool(&self, name: &str) -> Option<CommandTool> {
        let table = &self.0;
        let spec = ToolSpec { deferred: table.deferred == Some(true), ..ToolSpec::new(name, "") };
        let tool = CommandTool::new(spec, &table.command.as_ref()?.0);
        let tool = tool.passing_env(self.passed_variables());
        Some(match &table.probe {
            Some(probe) => tool.with_probe(&probe.0),
            None => tool,
        })
    }

    pub(super) fn declare(&self, spec: &mut ToolSpec) {
        let table = &self.0;
        set(&mut spec.description, table.description.clone());
        set(&mut spec.parameters, table.parameters.as_ref().map(|schema| schema.0.clone()));
        set(&mut spec.replay, table.replay);
        set(&mut spec.access, table.access);
        set(&mut spec.destructive, table.destructive);
        set(&mut spec.exclusive, table.exclusive);
        set(&mut spec.timeout, table.timeout.map(|span| Some(span.0)));
        spec.timeout_is_ceiling = table.timeout.is_some();
        set(&mut spec.probe_delay, table.probe_delay.map(|span| span.0));
        set(&mut spec.on_unknown, table.on_unknown.map(Some));
        set(&mut spec.on_repeat, table.on_repeat.map(Some));
    }
}
