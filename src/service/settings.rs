//! A command's tools run in the process that has the store, with that one's settings and environment. This notices
//! when that could matter.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::{HostMode, Service, ServiceError};
use crate::config::Config;
use crate::record::json::Fingerprint;
use crate::{Error, Rejection};

/// Variables that differ between any two shells.
const INCIDENTAL: [&str; 11] =
    ["_", "SHLVL", "PWD", "OLDPWD", "TERM", "TMUX", "STY", "SSH_", "WINDOW", "XDG_SESSION", "RELANE_"];
/// How many differing variables a warning names.
const MAX_NAMES: usize = 5;

/// What a command expects its tools to run with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ExpectedSettings {
    digest: String,
    file: Option<String>,
    environment: Option<Environment>,
}

impl ExpectedSettings {
    pub(crate) fn of(config: &Config) -> Self {
        Self { digest: config.digest.clone(), file: config.file_name(), environment: None }
    }

    /// Also asks for a warning if the host's environment differs from this process's.
    pub(crate) fn with_environment(self) -> Self {
        Self { environment: Some(Environment::ours()), ..self }
    }
}

/// What a host tells each client about itself, before the client asks anything.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Introduction {
    /// A command has the store.
    Command,
    /// With its settings file, if it has one, and the [digest](Config::text_digest) of that.
    Daemon { file: Option<String>, text_digest: String },
    /// It passes all work on to the daemons of a database.
    Cluster,
}

impl Introduction {
    /// A warning, unless the host's settings are known to be the expected ones.
    pub(crate) fn settings_warning(&self, expected: &Config) -> Option<String> {
        let ours = expected.file_name()?;
        match self {
            Self::Daemon { text_digest, .. } if *text_digest == expected.text_digest => None,
            Self::Daemon { file: Some(file), .. } if *file == ours => Some(format!(
                "{ours} has changed since the daemon started or reloaded. Run `relane reload` for that to count."
            )),
            Self::Daemon { .. } => {
                Some(format!("{ours} differs from the daemon's settings, and only those count."))
            }
            Self::Cluster if expected.was_asked_for => {
                Some(format!("{ours} may differ from the daemons' settings, and only those count."))
            }
            Self::Cluster | Self::Command => None,
        }
    }
}

impl Service {
    pub(super) fn introduction(&self) -> Introduction {
        match (self.mode, self.config()) {
            (HostMode::Daemon, Some(config)) => {
                Introduction::Daemon { file: config.file_name(), text_digest: config.text_digest.clone() }
            }
            (HostMode::ForwardOnly, _) => Introduction::Cluster,
            _ => Introduction::Command,
        }
    }

    /// Refuses a caller whose tools would not run as it expects, or gives it a warning.
    pub(super) async fn check_settings(&self, expected: Option<&ExpectedSettings>) -> Result<Option<String>> {
        match (self.mode, self.config()) {
            (HostMode::ForwardOnly, _) => Ok(None),
            (_, None) => {
                self.handover.cancel();
                Err(Error::ShuttingDown.into())
            }
            (HostMode::Command, Some(ours)) => match expected {
                Some(expected) if expected.digest == ours.digest => {
                    Ok(expected.environment.as_ref().and_then(Environment::difference_from_ours))
                }
                _ => Err(ServiceError::OtherSettings(std::process::id())),
            },
            (HostMode::Daemon, Some(ours)) => {
                self.restored.cancelled().await;
                let Some(theirs) = expected.and_then(|expected| expected.file.as_ref()) else {
                    return Ok(None);
                };
                let ours = ours.file_name();
                if ours.as_ref() == Some(theirs) {
                    return Ok(None);
                }
                let ours = ours.as_deref().unwrap_or("no settings file");
                Err(Rejection::Conflict(format!(
                    "this store's daemon runs with {ours}, and not with {theirs}"
                ))
                .into())
            }
        }
    }
}

/// Each variable's name, with a hash of its value.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Environment(BTreeSet<(String, String)>);

impl Environment {
    fn ours() -> Self {
        let variables = std::env::vars_os().map(|(name, value)| {
            (
                name.to_string_lossy().into_owned(),
                Fingerprint::default().text(&value.to_string_lossy()).finish(),
            )
        });
        Self(variables.filter(|(name, _)| !INCIDENTAL.iter().any(|start| name.starts_with(start))).collect())
    }

    fn difference_from_ours(&self) -> Option<String> {
        let ours = Self::ours();
        let names: BTreeSet<&str> =
            self.0.symmetric_difference(&ours.0).map(|(name, _)| name.as_str()).collect();
        let pid = std::process::id();
        let more = if names.len() > MAX_NAMES { " and more" } else { "" };
        let names = Vec::from_iter(names.into_iter().take(MAX_NAMES)).join(", ");
        (!names.is_empty()).then(|| {
            format!("Process {pid} has the store open, so the tools run in its environment, which differs in {names}{more}.")
        })
    }
}
