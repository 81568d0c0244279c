//! Reading and checking the settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::File;
use super::mcp::Servers;
use super::mistakes::{Mistakes, Source};
use super::rules::RuleSet;
use super::tools::{Kind, ToolConfig};
use super::variables::Variables;
use super::{Config, DEFAULT_FILE, FILE_MIB};
use crate::model::{Model, Scripted};
use crate::policy::{AGENT, JOB, LUA};
use crate::record::Price;
use crate::record::json::Fingerprint;
use crate::tool::mcp::prefix;
use crate::tools::Workspace;
use crate::{Rejection, agent, home, text_file};

impl Config {
    /// Reads and checks the settings. Only a file that was asked for has to exist. The error is the first mistake.
    pub(crate) fn load(asked_for: Option<&Path>) -> Result<Self, Rejection> {
        Self::load_for(asked_for, false)
    }

    /// If it `wraps` a server, a table that stands for no other tool is taken to be for one of that server's.
    pub(crate) fn load_for(asked_for: Option<&Path>, wraps: bool) -> Result<Self, Rejection> {
        Self::load_or_list_mistakes(asked_for, wraps).map_err(|mut mistakes| match mistakes.len() {
            1 => mistakes.swap_remove(0),
            count => {
                Rejection::Invalid(format!("{}\n`relane check` lists all {count} mistakes.", mistakes[0]))
            }
        })
    }

    /// The error has at least one mistake.
    pub(crate) fn load_or_list_mistakes(
        asked_for: Option<&Path>,
        wraps: bool,
    ) -> Result<Self, Vec<Rejection>> {
        let mut mistakes = Mistakes::default();
        Self::read(asked_for, wraps, &mut mistakes)
            .filter(|_| mistakes.found.is_empty())
            .ok_or(mistakes.found)
    }

    /// Reads the same file again. If that has gone, it is a mistake, and not empty settings.
    pub(crate) fn load_again(&self) -> Result<Self, Rejection> {
        let loaded = Self::load(self.had_file.then_some(&self.origin));
        loaded.map(|config| Self { was_asked_for: self.was_asked_for, ..config })
    }

    fn read(asked_for: Option<&Path>, wraps: bool, mistakes: &mut Mistakes) -> Option<Self> {
        let path = asked_for.unwrap_or(Path::new(DEFAULT_FILE));
        let had_file = asked_for.is_some() || path.symlink_metadata().is_ok();
        let text =
            if had_file { mistakes.note(text_file::read_text(path, FILE_MIB))? } else { String::new() };
        // Normalise line endings, or a script in a multi-line string would depend on the system that saved the file.
        let text = text.replace("\r\n", "\n");
        let source = Source { path, text: &text };
        let mut file: File = source.parse(mistakes)?;

        let folder = Path::new(".").join(path).with_file_name(".").canonicalize();
        let folder = mistakes.note(folder.map_err(|error| Rejection::at(path.display(), error)))?;
        let workspace = mistakes.note(workspace_of(&file, &source, &folder)).unwrap_or(folder.clone());
        let builtin = mistakes.note(builtin_tools(&workspace))?;
        let mut digest = Fingerprint::default();
        digest.text(&text).text(&folder.to_string_lossy());
        let servers = Servers::load(&mut file, &source, &folder, &workspace, &mut digest, mistakes);
        let prefixes =
            Vec::from_iter(servers.prefixes().chain(mistakes.flawed("mcp").iter().map(|name| prefix(name))));

        let mut tools = BTreeMap::new();
        for (name, table) in std::mem::take(&mut file.tools) {
            let is_served = prefixes.iter().any(|prefix| name.starts_with(prefix));
            let kinds =
                [(is_served, Kind::Served), (builtin.contains(&name), Kind::Builtin), (wraps, Kind::Wrapped)];
            let otherwise = kinds.into_iter().find_map(|(fits, kind)| fits.then_some(kind));
            let (span, mut tool) = (table.span(), ToolConfig::check(&name, table.into_inner(), otherwise));
            if tool.as_ref().is_ok_and(|tool| tool.joins_sandbox() == Some(true)) && file.sandbox.is_none() {
                tool = Err("it has sandbox = true, but there is no [sandbox]".into());
            }
            let tool = mistakes.note_in_table(&source, ("tools", &name), span, tool);
            tools.extend(tool.map(|tool| (name, Arc::new(tool))));
        }
        // Passed variables are hashed too: which account a tool charges must not depend on which command is the host.
        for name in file.pass_env.iter().chain(tools.values().flat_map(|tool| tool.passed_variables())) {
            digest.text(&std::env::var_os(name).unwrap_or_default().to_string_lossy());
        }
        let mut in_addresses = Variables::new(&workspace);
        tools.values().for_each(|tool| _ = tool.why_unusable(&mut in_addresses));
        digest.value(&serde_json::json!(in_addresses.read));
        let (mut models, mut variables) = (BTreeMap::new(), Variables::new(&workspace));
        let prices =
            file.models.iter().filter_map(|(name, table)| Some((name.clone(), table.get_ref().price()?)));
        let prices = BTreeMap::from_iter(prices);
        let model_names =
            file.models.iter().filter_map(|(name, table)| Some((name.clone(), table.get_ref().names()?)));
        let model_names = BTreeMap::from_iter(model_names);
        for (name, table) in std::mem::take(&mut file.models) {
            let (span, model) = (table.span(), table.into_inner().open(&folder, &mut variables, &mut digest));
            let model = mistakes.note_in_table(&source, ("models", &name), span, model);
            models.extend(model.map(|model| (name, model)));
        }
        for (name, table) in &file.tokens {
            mistakes.note_in_table(&source, ("tokens", name), table.span(), table.get_ref().check(name));
        }
        let served = prefixes.into_iter().map(|prefix| prefix + "*");
        let tool_names = builtin.into_iter().chain(tools.keys().cloned()).chain(served).collect();
        check_agents(&file, &source, models.clone(), &prices, tool_names, mistakes);
        let mut schedules = BTreeMap::new();
        for (name, table) in std::mem::take(&mut file.schedules) {
            let is_known = |agent: &String| {
                let is_implied = agent == agent::DEFAULT
                    && (models.contains_key(agent) || mistakes.flawed("models").contains(agent));
                is_implied || file.agents.contains_key(agent) || mistakes.flawed("agents").contains(agent)
            };
            let (span, mut schedule) = (table.span(), table.into_inner().check(&name, &folder));
            if let Some(agent) =
                schedule.as_ref().ok().and_then(|it| it.agent.as_ref()).filter(|agent| !is_known(agent))
            {
                schedule = Err(format!("there is no agent {agent:?}, and no model of that name makes one"));
            }
            schedules.extend(
                mistakes.note_in_table(&source, ("schedules", &name), span, schedule).map(|it| (name, it)),
            );
        }
        let mut rules = RuleSet::default();
        for (number, table) in (1..).zip(std::mem::take(&mut file.rules)) {
            let (span, rule) = (table.span(), table.into_inner().check(number));
            rules.0.extend(
                mistakes.note(rule.map_err(|why| source.mistake(span, format_args!("rule {number}: {why}")))),
            );
        }

        digest.value(&serde_json::json!(variables.read));
        let servers_text = servers.file().map_or("", |file| &file.text);
        Some(Self {
            origin: folder.join(path.file_name().unwrap_or_default()),
            text_digest: Fingerprint::default().text(&text).text(servers_text).finish(),
            digest: digest.finish(),
            header_variables: variables.secret_names().collect(),
            was_asked_for: asked_for.is_some(),
            had_file,
            file,
            tools,
            servers,
            models,
            prices,
            model_names,
            schedules,
            rules: rules.into(),
            folder,
            workspace,
        })
    }
}

fn workspace_of(file: &File, source: &Source, folder: &Path) -> Result<PathBuf, Rejection> {
    let Some(given) = &file.workspace else { return Ok(folder.into()) };
    folder.join(home::expand(given.get_ref())).join(".").canonicalize().map_err(|error| {
        source.mistake(
            given.span(),
            format_args!("the workspace {:?} is not a folder: {error}", given.get_ref()),
        )
    })
}

fn builtin_tools(workspace: &Path) -> Result<Vec<String>, Rejection> {
    let tools =
        Workspace::open(workspace).map_err(|error| Rejection::at(workspace.display(), error))?.tools();
    Ok(tools.iter().map(|tool| tool.spec().name).chain([AGENT, JOB, LUA].map(String::from)).collect())
}

fn check_agents(
    file: &File,
    source: &Source,
    mut models: BTreeMap<String, Arc<dyn Model>>,
    prices: &BTreeMap<String, Price>,
    mut tools: Vec<String>,
    mistakes: &mut Mistakes,
) {
    // An agent is not to blame for naming a model or a tool that has a mistake.
    models
        .extend(mistakes.flawed("models").into_iter().map(|name| (name, Arc::new(Scripted::default()) as _)));
    tools.extend(mistakes.flawed("tools"));
    let (tools, flawed) = (tools.iter().map(String::as_str).collect(), mistakes.flawed("agents"));
    for (name, table) in file.agents.iter().filter(|(name, _)| !flawed.contains(name)) {
        let rules = table.get_ref().agent(name).rules(&models, &tools);
        let rules = mistakes.note(rules.map_err(|cause| source.mistake(table.span(), cause)));
        let mut its_models = rules.iter().flat_map(|rules| &rules.models).map(|model| &model.name);
        let unpriced = its_models
            .find(|model| !prices.contains_key(*model) && !mistakes.flawed("models").contains(model));
        if let Some(model) = table.get_ref().max_cost.and(unpriced) {
            let why = format!("it has a max_cost, so [models.{model}] needs a price");
            mistakes.note_in_table::<()>(source, ("agents", name), table.span(), Err(why));
        }
    }
}
