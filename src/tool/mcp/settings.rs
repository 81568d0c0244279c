//! A server's settings, and hiding their secrets in messages.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::{limits, process};

/// A shorter value is no secret, and would be found in ordinary words.
const SHORTEST_SECRET: usize = 6;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum ServerAddress {
    Program(Vec<String>),
    Url(String),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Settings {
    pub(super) name: String,
    pub(super) address: ServerAddress,
    pub(super) startup_timeout: Duration,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) hidden: Vec<String>,
    pub(super) directory: PathBuf,
    pub(super) tracking: Option<PathBuf>,
}

impl Settings {
    pub(super) fn new(name: String, address: ServerAddress) -> Self {
        let (headers, env, hidden, tracking) = Default::default();
        let (startup_timeout, directory) = (Duration::from_secs(30), ".".into());
        Self { name, address, startup_timeout, headers, env, hidden, directory, tracking }
    }

    /// Text from or about the server, fit for a log: one short line, with no secret and nothing invisible.
    pub(super) fn quote(&self, text: &str) -> String {
        let in_headers = self.headers.values().filter_map(|value| value.split_whitespace().next_back());
        let in_env = self.env.iter().filter(|(name, value)| process::is_secret(name, value));
        let secrets = in_headers.chain(in_env.map(|(_, value)| value.as_str()));
        let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET);
        let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let mut line = String::new();
        for c in text.trim_end().chars().take(limits::MESSAGE_CHARS) {
            match c {
                '"' | '\'' | '\\' => line.push(c),
                _ => line.extend(c.escape_debug()),
            }
        }
        line
    }
}
