//! A command tool's ways back to relane: the credential with which `relane step` and `relane memo` act for one attempt
//! and nothing else, and the URL for a deferred result.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use ulid::Ulid;

use super::Invocation;
use super::command::Setup;
use crate::sync::Lock;

pub(crate) const CREDENTIAL_VARIABLE: &str = "RELANE_CREDENTIAL";
/// The route of callbacks, up to the token.
pub(crate) const CALLBACKS: &str = "/v1/callbacks/";

/// Read once, since the answer changes when an upgrade replaces the file.
static BINARY: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::current_exe().unwrap_or_else(|_| "relane".into()));

/// The address at which others reach the daemon. It can change while tools run.
pub(crate) type PublicUrl = Arc<Lock<String>>;

#[derive(Clone, Default)]
pub(crate) struct Credentials(Arc<Lock<HashMap<String, Invocation>>>);

/// Revokes its credential when dropped.
pub(super) struct Grant(Credentials, String);

impl Drop for Grant {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Credentials {
    pub(crate) fn attempt(&self, credential: &str) -> Option<Invocation> {
        self.0.lock().get(credential).cloned()
    }

    pub(super) fn grant(&self, credential: String, call: &Invocation) -> Grant {
        self.0.lock().insert(credential.clone(), call.clone());
        Grant(self.clone(), credential)
    }

    /// Gives each program a credential, and the means to find `relane`, its store and the workspace.
    pub(crate) fn setup(&self, socket_folder: &Path, workspace: &Path, public_url: PublicUrl) -> Setup {
        let (credentials, store, workspace) = (self.clone(), socket_folder.to_owned(), workspace.to_owned());
        let binary = &*BINARY;
        // Last, so that it changes the meaning of no other name.
        let inherited = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let folders = std::env::split_paths(&inherited).chain(binary.parent().map(Path::to_owned));
        let path = std::env::join_paths(folders).unwrap_or(inherited);
        Arc::new(move |call, command| {
            // Each has 80 bits from a cryptographic generator.
            let credential = format!("{}{}", Ulid::generate(), Ulid::generate());
            command.env(CREDENTIAL_VARIABLE, &credential).env("PATH", &path).env("RELANE_BIN", binary);
            command.env("RELANE_STORE", &store).env("RELANE_WORKSPACE", &workspace);
            if let Some(token) = call.callback_token() {
                command.env("RELANE_CALLBACK_URL", format!("{}{CALLBACKS}{token}", public_url.lock()));
            }
            Box::new(credentials.grant(credential, call))
        })
    }
}
