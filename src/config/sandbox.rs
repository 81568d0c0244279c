//! The `[sandbox]` table.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Config;
use super::operator_token;
use crate::home;
use crate::tool::program::sandbox::{Layout, Sandbox};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct SandboxTable {
    write: Option<Vec<PathBuf>>,
    #[serde(default)]
    hide: Vec<PathBuf>,
    #[serde(default)]
    network: bool,
}

impl Config {
    pub(crate) fn has_sandbox(&self) -> bool {
        self.file.sandbox.is_some()
    }

    pub(super) fn hidden_paths(&self) -> Vec<PathBuf> {
        self.file.sandbox.iter().flat_map(|table| self.in_workspace(&table.hide)).collect()
    }

    fn in_workspace(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        paths.iter().map(|path| self.workspace.join(home::expand(path)).components().collect()).collect()
    }

    /// It blocks, to try the sandbox once.
    pub(crate) fn sandbox(&self, store: &Path) -> Option<Sandbox> {
        let table = self.file.sandbox.as_ref()?;

        let (binary, store) =
            (std::env::current_exe().ok(), std::path::absolute(store).unwrap_or(store.into()));
        let settings =
            [self.origin.clone()].into_iter().chain(self.servers.file().map(|file| file.path.clone()));
        let batches = self.schedules.values().filter_map(|schedule| schedule.batch_file.clone());
        let secrets = self.token_files().chain([store.join(operator_token::FILE), store]);
        Some(Sandbox::new(&Layout {
            writable: table
                .write
                .as_ref()
                .map_or(vec![self.workspace.clone()], |paths| self.in_workspace(paths)),
            needed: [self.workspace.clone(), self.folder.clone()].into_iter().chain(binary.clone()).collect(),
            unchangeable: settings.chain(batches).chain(binary).collect(),
            hidden: secrets.chain(self.hidden_paths()).collect(),
            has_network: table.network,
        }))
    }
}
