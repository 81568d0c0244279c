//! Who is asking: tokens, accounts and roles.

use serde::Deserialize;
use subtle::ConstantTimeEq;

use crate::error::Rejection;

const ACCOUNT_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Owner,
    /// May only look.
    Viewer,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Caller {
    /// The token's name. Whoever uses the store's socket has none.
    pub(crate) token: Option<String>,
    /// The operator has none, and sees all.
    pub(crate) account: Option<String>,
    pub(crate) role: Role,
}

impl Caller {
    pub(crate) const LOCAL: Self = Self { token: None, account: None, role: Role::Owner };
    pub(crate) const OPERATOR: &str = "operator";
}

pub(crate) fn check_account(name: &str) -> Result<(), Rejection> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let why = || {
        format!(
            "an account's name has from 1 to {ACCOUNT_BYTES} letters, digits, dots, dashes and underscores"
        )
    };
    if is_plain && (1..=ACCOUNT_BYTES).contains(&name.len()) {
        Ok(())
    } else {
        Err(Rejection::Invalid(why()))
    }
}

/// Keeps only hashes, which are all of one length, so a comparison's time says nothing of a token.
#[derive(Default)]
pub(crate) struct Tokens(Vec<([u8; 32], Caller)>);

impl Tokens {
    /// Fails with whoever has this token already.
    pub(crate) fn add(&mut self, token: &str, caller: Caller) -> Result<(), Caller> {
        self.caller(token.as_bytes()).cloned().map_or(Ok(()), Err)?;
        self.0.push((blake3::hash(token.as_bytes()).into(), caller));
        Ok(())
    }

    pub(super) fn caller(&self, token: &[u8]) -> Option<&Caller> {
        let given = blake3::hash(token);
        self.0.iter().fold(None, |found, (known, caller)| {
            bool::from(known.ct_eq(given.as_bytes())).then_some(caller).or(found)
        })
    }
}
