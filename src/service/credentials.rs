//! What lets `relane step` and `relane memo` act for one attempt of a command tool, and for nothing else.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use ulid::Ulid;

use crate::Invocation;
use crate::sync::Lock;
use crate::tool::command::Setup;

pub(crate) const CREDENTIAL_VARIABLE: &str = "RELANE_CREDENTIAL";

#[derive(Clone, Default)]
pub(crate) struct Credentials(Arc<Lock<HashMap<String, Invocation>>>);

/// Revokes its credential when dropped.
struct Grant(Credentials, String);

impl Drop for Grant {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Credentials {
    pub(crate) fn attempt(&self, credential: &str) -> Option<Invocation> {
        self.0.lock().get(credential).cloned()
    }

    /// Gives each program a credential, and the means to find `relane`, its store and the workspace.
    pub(crate) fn setup(&self, socket_folder: &Path, workspace: &Path) -> Setup {
        let (credentials, store, workspace) = (self.clone(), socket_folder.to_owned(), workspace.to_owned());
        let binary = std::env::current_exe().unwrap_or_else(|_| "relane".into());
        // Last, so that it changes the meaning of no other name.
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let folders = std::env::split_paths(&inherited).chain(binary.parent().map(Path::to_owned));
        let path = std::env::join_paths(folders).unwrap_or(inherited);
        Arc::new(move |call, command| {
            // Each has 80 bits from a cryptographic generator.
            let credential = format!("{}{}", Ulid::generate(), Ulid::generate());
            command.env(CREDENTIAL_VARIABLE, &credential).env("PATH", &path).env("RELANE_BIN", &binary);
            command.env("RELANE_STORE", &store).env("RELANE_WORKSPACE", &workspace);
            credentials.0.lock().insert(credential.clone(), call.clone());
            Box::new(Grant(credentials.clone(), credential))
        })
    }
}
