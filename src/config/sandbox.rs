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

    /// It blocks, to try the sandbox once.
    pub(crate) fn sandbox(&self, store: &Path) -> Option<Sandbox> {
        let table = self.file.sandbox.as_ref()?;
        let in_workspace = |paths: &[PathBuf]| {
            Vec::from_iter(
                paths
                    .iter()
                    .map(|path| PathBuf::from_iter(self.workspace.join(home::expand(path)).components())),
            )
        };
        let (binary, store) =
            (std::env::current_exe().ok(), std::path::absolute(store).unwrap_or(store.into()));
        let settings =
            [self.origin.clone()].into_iter().chain(self.servers.file().map(|file| file.path.clone()));
        let batches = self.schedules.values().filter_map(|schedule| schedule.batch_file.clone());
        let secrets = self.token_files().chain([store.join(operator_token::FILE), store]);
        Some(Sandbox::new(&Layout {
            writable: table.write.as_deref().map_or(vec![self.workspace.clone()], in_workspace),
            needed: [self.workspace.clone(), self.folder.clone()].into_iter().chain(binary.clone()).collect(),
            unchangeable: settings.chain(batches).chain(binary).collect(),
            hidden: secrets.chain(in_workspace(&table.hide)).collect(),
            has_network: table.network,
        }))
    }
}
