//! Having a daemon take new settings.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, Operation, Operator, Result};
use crate::config::operator_token;
use crate::service::{HostMode, Service, Tokens};
use crate::{Error, Rejection};

/// Reads the daemon's settings file again. If it has a mistake, nothing changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reload;

/// Calls that start from now on have the new settings.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reloaded {
    /// Null if the daemon has no settings file.
    pub(crate) file: Option<String>,
    /// The settings that have changed, but keep their old values until the daemon restarts.
    pub(crate) needs_restart: Vec<String>,
    /// What would fail in the daemon's environment, such as a missing program.
    pub(crate) warnings: Vec<String>,
}

impl Operation for Reload {
    type Access = Operator;
    type Item = ();
    type Output = Reloaded;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<Reloaded> {
        let reloaded = reload(&operator).await;
        match &reloaded {
            Ok(Reloaded { needs_restart, .. }) => tracing::info!(?needs_restart, "reloaded the settings"),
            Err(error) if operator.mode == HostMode::Daemon => {
                tracing::error!(%error, "kept the old settings")
            }
            Err(_) => {}
        }
        Ok(reloaded?)
    }
}

async fn reload(service: &Service) -> Result<Reloaded, Error> {
    let _only_reload = service.reload_lock.lock().await;
    let (HostMode::Daemon, Some(context), Some(first), Some(current)) =
        (service.mode, &service.context, &service.first_config, service.config())
    else {
        let why = match service.mode {
            HostMode::ForwardOnly => "each daemon of a database has its own settings: name one with --url",
            _ => "no daemon serves this store. Other commands read the settings when they start",
        };
        return Err(Rejection::Conflict(why.into()).into());
    };
    service.restored.cancelled().await;
    let config = current.load_again()?;
    let operator_token = operator_token::of_daemon(&context.store_folder)
        .map_err(|error| Rejection::at(context.token_file.display(), error))?;
    let tokens = Tokens::new(config.tokens()?, &operator_token)?;
    config.webhook()?;
    config.builder(context)?.apply_to(&service.relane).await?;

    // Nothing can fail from here on.
    let reloaded = Reloaded {
        file: config.file_name(),
        needs_restart: config.needing_restart_since(first),
        warnings: config.warnings(),
    };
    service.tokens.lock().replace_with(tokens);
    service.config.send_replace(Some(Arc::new(config)));
    service.set_public_url();
    Ok(reloaded)
}
