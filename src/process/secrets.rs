//! Which inherited variables are kept from programs.

use tokio::process::Command;

use super::MARK_PREFIX;

/// A variable is a secret if a word of its name ends in one of these.
const ENDINGS: [&str; 10] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "_PASS", "_PWD", "SSHPASS"];
/// A variable is also a secret if one of these is the last word of its name.
const LAST_WORDS: [&str; 2] = ["_AUTH", "_PAT"];
/// A name with one of these endings is a setting, such as where secrets are kept, and is not itself a secret.
const SETTINGS: [&str; 7] =
    ["_DIR", "_STORE", "_PROVIDER", "_PROVIDERS", "_HELPER", "_BACKEND", "_MAX_TOKENS"];
const IN_A_VALUE: [&str; 4] = ["authorization:", "api-key:", "private-token:", "password="];
/// In an HTTPS URL, a user name of at least this length is taken for a token.
const TOKEN_BYTES: usize = 20;

pub(super) fn withhold(command: &mut Command) {
    for (name, value) in std::env::vars_os() {
        let (text, value) = (name.to_string_lossy(), value.to_string_lossy());
        // git fails unless it has both halves of each numbered setting, so a secret one is replaced whole.
        if let Some(number) = text.strip_prefix("GIT_CONFIG_KEY_") {
            let other_half = format!("GIT_CONFIG_VALUE_{number}");
            if is_secret_in_git(&value, &std::env::var_os(&other_half).unwrap_or_default().to_string_lossy())
            {
                command.env(&name, "relane.withheld").env(other_half, "");
            }
        } else if is_secret(&text, &value) && !is_half_of_a_git_setting(&text) {
            command.env_remove(&name);
        }
    }
}

fn is_half_of_a_git_setting(name: &str) -> bool {
    let number = name.strip_prefix("GIT_CONFIG_VALUE_");
    number.is_some_and(|number| std::env::var_os(format!("GIT_CONFIG_KEY_{number}")).is_some())
}

fn is_secret_in_git(setting: &str, value: &str) -> bool {
    let last = setting.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    ["extraheader", "pass", "password", "token", "secret"].iter().any(|word| last.ends_with(word))
        || holds_a_secret(setting)
        || holds_a_secret(value)
}

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    if name.starts_with("RELANE_") {
        return !name.starts_with(MARK_PREFIX);
    }
    let (closed, opened) = (format!("{name}_"), format!("_{name}"));
    let ends_a_word =
        |ending: &&str| ["_", "S_"].iter().any(|end| closed.contains(&format!("{ending}{end}")));
    let is_named_so = ENDINGS.iter().any(ends_a_word) || LAST_WORDS.iter().any(|word| name.ends_with(word));
    let is_setting = SETTINGS.iter().any(|word| opened.ends_with(word))
        || ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word));
    (is_named_so && !is_setting) || holds_a_secret(value)
}

fn holds_a_secret(value: &str) -> bool {
    let is_credential = |(scheme, rest): (&str, &str)| {
        let user = rest.split('/').next().and_then(|host| host.rsplit_once('@')).map_or("", |(user, _)| user);
        user.contains(':') || (scheme.ends_with("https") && user.len() >= TOKEN_BYTES)
    };
    let mut urls = value.match_indices("://").map(|(at, mark)| (&value[..at], &value[at + mark.len()..]));
    let lower = value.to_ascii_lowercase();
    urls.any(is_credential) || IN_A_VALUE.iter().any(|mark| lower.contains(mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_their_name_or_their_value() {
        for (name, value) in [
            ("OPENAI_API_KEY", ""),
            ("RELANE_STORE", ""),
            ("gh_token", ""),
            ("DB_PASS", ""),
            ("AWS_CREDENTIALS_JSON", ""),
            ("REDISCLI_AUTH", ""),
            ("NPM_CONFIG__AUTH", ""),
            ("GITHUB_PAT", ""),
            ("SSHPASS", ""),
            ("DATABASE_URL", "postgres://me:pw@db/app"),
            ("MIRRORS", "https://a.test/ https://me:pw@b.test/"),
            ("JDBC_URL", "jdbc:postgresql://db/app?password=pw"),
            ("CUSTOM_HEADERS", "Authorization: Bearer x"),
            ("REPO", "https://ghp_0123456789abcdefghij@a.test/r"),
        ] {
            assert!(is_secret(name, value), "{name}");
        }
        for (name, value) in [
            ("PATH", "/bin"),
            ("PWD", "/"),
            ("TOKENIZERS_PARALLELISM", "1"),
            ("RELANE_MARK_1", "1"),
            ("REPO", "ssh://git@host:22/a"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("PASSWORD_STORE_DIR", "/srv"),
            ("GCM_CREDENTIAL_STORE", "cache"),
            ("MAX_TOKENS", "100"),
            ("USE_GKE_AUTH", "True"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }
}
