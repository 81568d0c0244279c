//! A guest's tools run in the owner's environment. This notices when that could matter.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::record::json::Fingerprint;

/// Variables that differ between any two shells.
const INCIDENTAL: [&str; 11] =
    ["_", "SHLVL", "PWD", "OLDPWD", "TERM", "TMUX", "STY", "SSH_", "WINDOW", "XDG_SESSION", "RELANE_"];
const NAMED: usize = 5;

/// Each variable's name, with a hash of its value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Environment(BTreeSet<(String, String)>);

impl Environment {
    pub(crate) fn ours() -> Self {
        let variables = std::env::vars_os().map(|(name, value)| {
            (
                name.to_string_lossy().into_owned(),
                Fingerprint::default().text(&value.to_string_lossy()).finish(),
            )
        });
        Self(variables.filter(|(name, _)| !INCIDENTAL.iter().any(|start| name.starts_with(start))).collect())
    }

    pub(crate) fn difference_from_ours(&self) -> Option<String> {
        let ours = Self::ours();
        let names: BTreeSet<&str> =
            self.0.symmetric_difference(&ours.0).map(|(name, _)| name.as_str()).collect();
        let (pid, more) = (std::process::id(), if names.len() > NAMED { " and more" } else { "" });
        let names = Vec::from_iter(names.into_iter().take(NAMED)).join(", ");
        (!names.is_empty()).then(|| {
            format!("Process {pid} has the store open, so the tools run in its environment, which differs in {names}{more}.")
        })
    }
}
