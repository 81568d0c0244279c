//! The tables that only a daemon uses: `[serve]`, `[tokens.NAME]` and `[retention]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::file::{Span, Words};
use super::{variables, webhook};
use crate::Retention;
use crate::policy::NoticeKind;
use crate::record::{DEFAULT_ACCOUNT, check_account, check_name};
use crate::text_file;

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:7411";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct ServeTable {
    pub(crate) listen: Option<String>,
    pub(crate) grace: Option<Span>,
    pub(crate) notify: Option<Words>,
    pub(crate) notify_env: Vec<String>,
    pub(super) notify_url: Option<String>,
    pub(super) notify_secret_env: Option<String>,
    notify_on: Option<Vec<NoticeKind>>,
    public_url: Option<BaseUrl>,
}

impl ServeTable {
    /// What is wrong here. Only a daemon needs this table, so other commands go on.
    pub(crate) fn mistake(&self) -> Option<String> {
        match &self.notify_url {
            Some(url) if !url.contains("${") && webhook::web_url(url).is_none() => {
                Some(format!("serve.notify_url: {}", webhook::NOT_A_URL))
            }
            None if self.notify_secret_env.is_some() => {
                Some("serve.notify_secret_env needs a notify_url".into())
            }
            None if self.notify_on.is_some() && self.notify.is_none() => {
                Some("serve.notify_on needs notify or notify_url".into())
            }
            _ => self.mistake_in_address(),
        }
    }

    pub(super) fn notices_wanted(&self) -> Vec<NoticeKind> {
        let has_receiver = self.notify.is_some() || self.notify_url.is_some();
        if has_receiver { self.notify_on.clone().unwrap_or(NoticeKind::USUAL.into()) } else { Vec::new() }
    }

    pub(super) fn secret_variables(&self) -> impl Iterator<Item = String> {
        let in_url = self.notify_url.iter().flat_map(|url| variables::named_in(url));
        in_url.chain(self.notify_secret_env.as_deref()).map(String::from)
    }

    fn mistake_in_address(&self) -> Option<String> {
        let listen = self.listen.as_deref()?;
        let is_address = listen.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
        });
        (!is_address).then(|| {
            format!("serve.listen: expected an address such as {DEFAULT_ADDRESS:?}, found {listen:?}")
        })
    }

    /// Why a callback URL might not lead to the daemon.
    pub(super) fn callback_warning(&self) -> Option<&'static str> {
        match self.listen.as_deref()?.parse::<SocketAddr>().ok().filter(|_| self.public_url.is_none())? {
            address if address.port() == 0 => {
                Some("listen has no fixed port, so callback URLs end with the daemon")
            }
            address if address.ip().is_unspecified() => {
                Some("without public_url, callback URLs work only on this machine")
            }
            _ => None,
        }
    }

    /// Where others reach the daemon, without a closing slash. `bound` is its address, once it listens.
    pub(crate) fn public_url(&self, bound: Option<SocketAddr>) -> String {
        let listen = self.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
        match (&self.public_url, bound.or(listen.parse().ok())) {
            (Some(BaseUrl(url)), _) => url.clone(),
            (_, Some(any)) if any.ip().is_unspecified() => {
                format!("http://{}:{}", Ipv4Addr::LOCALHOST, any.port())
            }
            (_, Some(address)) => format!("http://{address}"),
            (_, None) => format!("http://{listen}"),
        }
    }
}

/// A URL to which paths are added.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct BaseUrl(String);

impl TryFrom<String> for BaseUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = webhook::web_url(&text).filter(|url| url.query().is_none() && url.fragment().is_none());
        url.map(|url| Self(url.as_str().trim_end_matches('/').into()))
            .ok_or(r#"expected a URL without a query, such as "https://relane.example.com""#)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct RetentionTable {
    events: Option<Span>,
    keys: Option<Span>,
    lanes: Option<Span>,
}

impl From<RetentionTable> for Retention {
    fn from(table: RetentionTable) -> Self {
        let usual = Self::new(table.events.map_or(Duration::MAX, |span| span.0));
        Self {
            keys: table.keys.map_or(usual.keys, |span| span.0),
            lanes: table.lanes.map(|span| span.0),
            ..usual
        }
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

/// What a token may do in its account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Owner,
    /// May only read.
    Viewer,
}

pub(crate) struct NamedToken {
    pub(crate) name: String,
    pub(crate) account: String,
    pub(crate) role: Role,
    pub(crate) secret: String,
}

impl TokenTable {
    pub(super) fn check(&self, name: &str) -> Result<(), String> {
        check_account(self.account())
            .and(check_name("its name", name))
            .map_err(|rejection| rejection.to_string())?;
        if self.token_env.is_some() == self.token_file.is_some() {
            return Err("it needs one of token_env and token_file".into());
        }
        Ok(())
    }

    /// Only a daemon reads the secret, so other commands work without it.
    pub(super) fn read(&self, name: &str, folder: &Path) -> Result<NamedToken, String> {
        let secret = self.secret(folder)?;
        Ok(NamedToken { name: name.into(), account: self.account().into(), role: self.role, secret })
    }

    fn account(&self) -> &str {
        self.account.as_deref().unwrap_or(DEFAULT_ACCOUNT)
    }

    fn secret(&self, folder: &Path) -> Result<String, String> {
        let secret = match (&self.token_env, &self.token_file) {
            // The name is not quoted, because the likely mistake is to have pasted the token.
            (Some(name), _) => {
                std::env::var(name).map_err(|_| "the variable that token_env names is not set")?
            }
            (_, file) => {
                text_file::read_text(&folder.join(crate::home::expand(file.as_deref().unwrap_or(folder))), 1)
                    .map_err(|rejection| rejection.to_string())?
            }
        };
        Some(secret.trim().to_owned())
            .filter(|secret| !secret.is_empty())
            .ok_or_else(|| "its token is empty".into())
    }
}
