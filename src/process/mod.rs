//! Marking a call's processes, and ending the ones that outlive their attempt.
//!
//! A pid proves nothing after a restart, and is not even known when the intent is stored. So every process
//! inherits two marks that follow from the call's id alone.

#[cfg(feature = "mcp")]
mod keeper;
mod session;
mod sweep;
#[cfg(feature = "mcp")]
mod watchdog;

use std::ffi::OsStr;

use tokio::process::Command;

#[cfg(feature = "mcp")]
pub(crate) use self::keeper::{Keeper, Pipes, Resident};
pub(crate) use self::sweep::sweep;
use crate::record::CallId;

/// An inherited variable is kept from child processes if a word of its name ends in one of these.
const SECRET_ENDINGS: [&str; 9] =
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "_PASS", "_PWD"];
const MARK_PREFIX: &str = "RELANE_MARK_";

#[derive(Debug, Clone)]
struct Mark {
    /// An environment variable. It is in the name, so that the marks of nested relanes add up.
    variable: String,
    /// A value for `RLIMIT_LOCKS`, which Linux inherits, shows, and has not enforced since 2.4. It finds the
    /// processes that clear or overwrite their environment.
    limit: u64,
}

impl Mark {
    fn of(call: CallId) -> Self {
        let random = u128::from_be_bytes(call.to_bytes()) as u64;
        // Far from any limit that someone might set, and from "unlimited".
        Self { variable: format!("{MARK_PREFIX}{call}"), limit: (random >> 2) | (1 << 62) }
    }
}

/// A command whose processes carry the marks of `call`, and none of our secrets.
pub(crate) fn command(program: &OsStr, call: CallId) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        if is_secret(&name.to_string_lossy(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    let mark = Mark::of(call);
    command.env(&mark.variable, "1").stdin(std::process::Stdio::null()).kill_on_drop(true);
    session::detach_and_mark(&mut command, mark.limit);
    command
}

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    if name.starts_with("RELANE_") {
        return !name.starts_with(MARK_PREFIX);
    }
    let user_info = value.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    let ends_a_word =
        |ending: &&str| ["_", "S_"].iter().any(|end| format!("{name}_").contains(&format!("{ending}{end}")));
    SECRET_ENDINGS.iter().any(ends_a_word) || user_info.is_some_and(|(user, _)| user.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_name_or_by_a_password_in_a_url() {
        for (name, value) in [
            ("OPENAI_API_KEY", ""),
            ("RELANE_STORE", ""),
            ("gh_token", ""),
            ("DB_PASS", ""),
            ("AWS_CREDENTIALS_JSON", ""),
            ("DATABASE_URL", "postgres://me:pw@db/app"),
        ] {
            assert!(is_secret(name, value), "{name}");
        }
        for (name, value) in [
            ("PATH", "/bin"),
            ("PWD", "/"),
            ("TOKENIZERS_PARALLELISM", "1"),
            ("RELANE_MARK_1", "1"),
            ("REPO", "ssh://git@host:22/a"),
        ] {
            assert!(!is_secret(name, value), "{name}");
        }
    }
}
