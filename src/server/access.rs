//! Who is asking: tokens, accounts and roles.

use subtle::ConstantTimeEq;

use crate::config::{NamedToken, Role};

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

/// Keeps only hashes, which are all of one length, so a comparison's time says nothing of a token.
#[derive(Default)]
pub(crate) struct Tokens(Vec<([u8; 32], Caller)>);

impl Tokens {
    pub(crate) fn new(named: Vec<NamedToken>) -> Self {
        let entry = |NamedToken { name, account, role, secret }| {
            (
                blake3::hash(secret.as_bytes()).into(),
                Caller { token: Some(name), account: Some(account), role },
            )
        };
        Self(named.into_iter().map(entry).collect())
    }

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
