//! The tables that only a daemon uses: `[serve]`, `[tokens.NAME]` and `[retention]`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::file::{Span, Words};
use crate::Retention;
use crate::record::DEFAULT_ACCOUNT;
use crate::server::{Caller, Role, check_account};
use crate::text_file;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct ServeTable {
    pub(crate) listen: Option<String>,
    pub(crate) grace: Option<Span>,
    pub(crate) notify: Option<Words>,
    pub(crate) notify_env: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RetentionTable {
    events: Span,
    keys: Option<Span>,
}

impl From<RetentionTable> for Retention {
    fn from(table: RetentionTable) -> Self {
        let usual = Self::new(table.events.0);
        Self { keys: table.keys.map_or(usual.keys, |span| span.0), ..usual }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [tokens.ci]")]
pub(super) struct TokenTable {
    pub(super) token_env: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    account: Option<String>,
    role: Role,
}

impl TokenTable {
    pub(super) fn caller(&self, name: &str) -> Result<Caller, String> {
        let account = self.account.as_deref().unwrap_or(DEFAULT_ACCOUNT);
        check_account(account)
            .and(crate::error::check_name("its name", name))
            .map_err(|rejection| rejection.to_string())?;
        if self.token_env.is_some() == self.token_file.is_some() {
            return Err("it needs one of token_env and token_file".into());
        }
        Ok(Caller { token: Some(name.into()), account: Some(account.into()), role: self.role })
    }

    /// Only a daemon reads it, so other commands work without it.
    pub(super) fn secret(&self, folder: &Path) -> Result<String, String> {
        let secret = match (&self.token_env, &self.token_file) {
            // The name is not quoted, because the likely mistake is to have pasted the token.
            (Some(name), _) => {
                std::env::var(name).map_err(|_| "the variable that token_env names is not set")?
            }
            (_, file) => {
                text_file::read_text(&folder.join(crate::home::expand(file.as_deref().unwrap_or(folder))), 1)
                    .map_err(|failure| failure.message)?
            }
        };
        Some(secret.trim().to_owned())
            .filter(|secret| !secret.is_empty())
            .ok_or_else(|| "its token is empty".into())
    }
}
