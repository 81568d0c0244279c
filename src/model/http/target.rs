//! The URL of a server, and the secrets that a request to it carries.

use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::error::Rejection;

/// Parses `base_url`. Errors never quote it: in a URL that cannot be parsed, the password cannot be found and hidden.
pub(super) fn parse(base_url: &str) -> Result<Url, Rejection> {
    let why = match Url::parse(base_url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        Ok(_) => "it must start with http:// or https://".into(),
        Err(error) => error.to_string(),
    };
    Err(Rejection::Invalid(format!("base_url is not a URL like http://localhost:11434/v1: {why}")))
}

/// `base` with a longer path. Its query stays, since some gateways take a version there.
pub(super) fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// The URL without its user, password and query.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// Whether the name of a header or query parameter suggests a secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    ["auth", "cookie", "key", "token", "secret", "pass", "sig"]
        .iter()
        .any(|word| name.to_lowercase().contains(word))
}

/// Text that no message may hold.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn of_url(url: &Url) -> Self {
        let mut secrets = Self::default();
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let in_query = pairs.filter(|(name, _)| is_secret_name(name));
        // A user without a password is a token.
        for encoded in in_query.map(|(_, value)| value).chain([url.password().unwrap_or(url.username())]) {
            secrets.add(encoded);
            secrets.add(&percent_decode_str(encoded).decode_utf8_lossy());
        }
        secrets
    }

    pub(crate) fn add(&mut self, secret: &str) {
        if !secret.is_empty() {
            self.0.push(secret.into());
            // Longest first, since one secret may contain another and must be redacted whole.
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_added_before_the_query() {
        let url = join(&parse("https://a.test/v1/?api-version=1").unwrap(), "messages");
        assert_eq!(url.as_str(), "https://a.test/v1/messages?api-version=1");
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in ["", "localhost:80/v1", "ftp://me:hunter2@a.test", "http://me:hunter2@"] {
            assert!(matches!(parse(url), Err(Rejection::Invalid(why)) if !why.contains("hunter2")), "{url}");
        }
    }

    #[test]
    fn only_this_machine_is_loopback() {
        let is = |host: &str| is_loopback(&parse(&format!("http://{host}/v1")).unwrap());
        assert!(["localhost:1", "127.0.0.2", "[::1]", "0.0.0.0"].into_iter().all(is));
        assert!(!["localhost.a.test", "192.0.2.1"].into_iter().any(is));
    }

    #[test]
    fn a_urls_secrets_are_hidden_in_either_spelling() {
        let secrets = Secrets::of_url(&parse("http://me:p%40ss@a.test/?v=1&api_key=k3y").unwrap());
        assert_eq!(secrets.redact("me p%40ss p@ss k3y 1"), "me *** *** *** 1");
    }
}
