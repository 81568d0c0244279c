//! Marking a call's processes, and ending the ones that outlive their attempt.
//!
//! A pid proves nothing after a restart, and is not even known when the intent is stored. So every process
//! inherits two marks that follow from the call's id and attempt alone.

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

/// The low bits of a mark's limit.
const ATTEMPT_BITS: u32 = 16;

#[derive(Debug, Clone)]
struct Mark {
    /// An environment variable. The call is in its name, so that the marks of nested relanes add up.
    variable: String,
    /// A value for `RLIMIT_LOCKS`, which Linux inherits, shows, and has not enforced since 2.4. It finds the
    /// processes that clear or overwrite their environment.
    limit: u64,
    /// The variable's value, and the end of the limit. A former owner's sweep must spare the new owner's attempt.
    attempt: u64,
}

impl Mark {
    fn of(call: CallId, attempt: u32) -> Self {
        let random = u128::from_be_bytes(call.to_bytes()) as u64;
        let attempt = u64::from(attempt.min((1 << ATTEMPT_BITS) - 1));
        // Far from any limit that someone might set, and from "unlimited".
        let limit = (1 << 62) | ((random % (1 << (62 - ATTEMPT_BITS))) << ATTEMPT_BITS) | attempt;
        Self { variable: format!("{MARK_PREFIX}{call}"), limit, attempt }
    }

    /// Whether `limit` is that of this attempt or an earlier one.
    fn covers_limit(&self, limit: u64) -> bool {
        (self.limit - self.attempt..=self.limit).contains(&limit)
    }

    /// The same for an entry of an environment.
    fn covers_variable(&self, entry: &[u8]) -> bool {
        let value = entry.strip_prefix(self.variable.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        value.is_some_and(|value| {
            !String::from_utf8_lossy(value).parse().is_ok_and(|attempt: u64| attempt > self.attempt)
        })
    }
}

/// A command whose processes carry the marks of this attempt, and none of our secrets.
pub(crate) fn command(program: &OsStr, call: CallId, attempt: u32) -> Command {
    let mut command = Command::new(program);
    for (name, value) in std::env::vars_os() {
        if is_secret(&name.to_string_lossy(), &value.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    let mark = Mark::of(call, attempt);
    command
        .env(&mark.variable, mark.attempt.to_string())
        .stdin(std::process::Stdio::null())
        .kill_on_drop(true);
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
