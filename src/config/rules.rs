//! The `[[rules]]`, and which of them match a call.

use std::cell::LazyCell;

use regex::RegexSet;
use serde::Deserialize;
use serde_json::{Value, json};

use super::file::Texts;
use super::shell::Script;
use crate::error::suggestion;
use crate::policy::{BASH, CallRules, matches};
use crate::record::{Permission, Ruling};
use crate::tool::lua::condition::Condition;

/// The words with which bash itself runs the command that follows.
const PREFIXES: [&str; 7] = ["time", "coproc", "command", "builtin", "exec", "!", "{"];
const OPERATORS: [&str; 8] = ["|", "||", "&", "&&", ";", "<", ">", ">>"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [[rules]]")]
pub(super) struct RuleTable {
    tool: String,
    command: Option<Texts>,
    when: Option<String>,
    then: Permission,
    /// The tool is a program's own function or a wrapped server's, so the settings do not know it.
    #[serde(default)]
    external: bool,
}

#[derive(Debug)]
pub(super) struct Rule {
    ruling: Ruling,
    tool: String,
    commands: Option<RegexSet>,
    when: Option<Condition>,
    is_external: bool,
}

#[derive(Debug, Default)]
pub(super) struct RuleSet(pub(super) Vec<Rule>);

impl RuleTable {
    pub(super) fn check(self, number: usize) -> Result<Rule, String> {
        let Self { tool, command, when, then, external } = self;
        if tool.is_empty() || tool.strip_suffix('*').unwrap_or(&tool).contains('*') {
            return Err(r#""tool" must be a name, or the start of one and then a *"#.into());
        }
        if command.is_some() && !matches(&tool, BASH) {
            return Err(r#""command" is only for bash. For the arguments of another tool, use "when""#.into());
        }
        let mut words = command.iter().flat_map(|it| &it.0).flat_map(|pattern| pattern.split_whitespace());
        if let Some(operator) = words.find(|word| OPERATORS.contains(word)) {
            return Err(format!(
                "a pattern is for one program and its arguments, so {operator:?} would never match"
            ));
        }
        let parts = [
            Some(tool.clone()),
            command.as_ref().map(|it| json!(it.0).to_string()),
            when.clone().map(|it| format!("when {it}")),
        ];
        let text = Vec::from_iter(parts.into_iter().flatten()).join(" ");
        let commands = command.map(|patterns| RegexSet::new(patterns.0.iter().map(|it| regex_of(it))));
        let when = when.map(|when| Condition::new(&when));
        Ok(Rule {
            ruling: Ruling { number, text, then, error: None },
            commands: commands.transpose().map_err(|error| error.to_string())?,
            when: when.transpose().map_err(|error| format!(r#""when" is no Lua expression: {error}"#))?,
            is_external: external,
            tool,
        })
    }
}

/// `*` stands for any text. As a last word it also stands for none, so that `ls *` matches `ls`.
fn regex_of(pattern: &str) -> String {
    let pattern = Vec::from_iter(pattern.split_whitespace()).join(" ");
    let (start, end) = pattern.strip_suffix(" *").map_or((&*pattern, ""), |start| (start, "( .*)?"));
    format!("(?s)^{}{end}$", Vec::from_iter(start.split('*').map(regex::escape)).join(".*"))
}

/// A command without bash's own words before it, and without its program's folder.
fn bare(words: &[String]) -> Vec<&str> {
    // `command -v` runs nothing.
    let is_option = |word: &str| word.starts_with('-') && !word.eq_ignore_ascii_case("-v");
    let is_prefix = |word: &&str| PREFIXES.contains(word) || is_option(word) || word.contains('=');
    let mut words = words.iter().map(String::as_str).skip_while(is_prefix);
    let program = words.next().and_then(|program| program.rsplit('/').next());
    program.into_iter().chain(words).collect()
}

impl Rule {
    fn is_about(&self, tool: [&str; 2]) -> bool {
        tool.iter().any(|name| matches(&self.tool, name)) && (self.commands.is_none() || tool[0] == BASH)
    }

    fn has_pattern_for(&self, words: &[String]) -> bool {
        let Some(patterns) = &self.commands else { return false };
        // `./git` may be anything, so only a rule that restricts looks past the folder.
        patterns.is_match(&words.join(" "))
            || (self.ruling.then != Permission::Allow && patterns.is_match(&bare(words).join(" ")))
    }
}

impl RuleSet {
    /// What is wrong with each rule that is about none of these tools. A name may end in `*`.
    pub(super) fn naming_none_of(&self, tools: &[String]) -> Vec<String> {
        let is_known =
            |rule: &Rule| tools.iter().any(|tool| matches(&rule.tool, tool) || matches(tool, &rule.tool));
        let mistake = |rule: &Rule| {
            format!(
                "rule {}: there is no tool {:?}{} (for a Python function or a wrapped server's tool, add external = true)",
                rule.ruling.number,
                rule.tool,
                suggestion(&rule.tool, tools.iter().map(String::as_str))
            )
        };
        self.0.iter().filter(|rule| !rule.is_external && !is_known(rule)).map(mistake).collect()
    }
}

impl CallRules for RuleSet {
    fn are_about(&self, tool: [&str; 2]) -> bool {
        self.0.iter().any(|rule| rule.is_about(tool))
    }

    fn matching(&self, tool: [&str; 2], args: &Value) -> Vec<Ruling> {
        let script = LazyCell::new(|| Script::parse(args["command"].as_str().unwrap_or_default()));
        let mut found = Vec::new();
        for rule in self.0.iter().filter(|rule| rule.is_about(tool)) {
            let fits = match rule.commands.as_ref().map(|_| &*script) {
                None => Ok(true),
                Some(Ok(script)) => Ok(script.commands.iter().any(|words| rule.has_pattern_for(words))),
                Some(Err(_)) if rule.ruling.then == Permission::Allow => Ok(false),
                Some(Err(why)) => Err(why.to_string()),
            };
            let holds = match &rule.when {
                Some(when) if fits != Ok(false) => {
                    when.holds_for(args).map_err(|why| format!("its `when` failed: {why}"))
                }
                _ => Ok(true),
            };
            if fits != Ok(false) && holds != Ok(false) {
                found.push((rule, fits.and(holds).err()));
            }
        }
        // The rules that allow commands do so together, and only if they cover the whole script.
        let allows_commands = |(rule, error): &(&Rule, Option<String>)| {
            rule.commands.is_some() && rule.ruling.then == Permission::Allow && error.is_none()
        };
        let allowing = Vec::from_iter(found.iter().filter(|it| allows_commands(it)).map(|(rule, _)| *rule));
        let is_allowed = |words: &Vec<String>| allowing.iter().any(|rule| rule.has_pattern_for(words));
        let covers = |script: &Script| script.is_plain && script.commands.iter().all(is_allowed);
        if !allowing.is_empty() && !script.as_ref().is_ok_and(covers) {
            found.retain(|it| !allows_commands(it));
        }
        found.into_iter().map(|(rule, error)| Ruling { error, ..rule.ruling.clone() }).collect()
    }
}
