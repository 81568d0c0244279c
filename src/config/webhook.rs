//! `notify_url`, and the secret that signs what is posted there.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;

use super::Config;
use super::variables::Variables;
use crate::Rejection;

pub(crate) struct WebhookTarget {
    pub(crate) url: Url,
    pub(crate) secret: Option<Vec<u8>>,
}

impl Config {
    /// Only a daemon reads the variables, so other commands work without them. No error quotes a value.
    pub(crate) fn webhook(&self) -> Result<Option<WebhookTarget>, Rejection> {
        let Some(url) = &self.serving().notify_url else { return Ok(None) };
        let mistake =
            |key, why: &str| Rejection::at(self.origin.display(), format_args!("serve.{key}: {why}"));
        let mut variables = Variables::new(&self.workspace);
        let url = variables.expand(url).map_err(|why| mistake("notify_url", &why))?;
        let url = web_url(&url).ok_or_else(|| mistake("notify_url", NOT_A_URL))?;
        let secret = self.serving().notify_secret_env.as_ref().map(|name| {
            let secret = variables.get(name).ok_or("the variable that it names is not set")?;
            let secret = BASE64_STANDARD.decode(secret.trim().trim_start_matches("whsec_")).ok();
            secret.filter(|secret| !secret.is_empty()).ok_or("its variable must hold whsec_ and then Base64")
        });
        let secret = secret.transpose().map_err(|why| mistake("notify_secret_env", why))?;
        Ok(Some(WebhookTarget { url, secret }))
    }
}

pub(super) const NOT_A_URL: &str = r#"expected a URL such as "https://hooks.example.com/relane""#;

pub(super) fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
