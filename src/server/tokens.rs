//! Finding the caller whom a bearer token stands for.

use subtle::ConstantTimeEq;

use crate::config::NamedToken;
use crate::service::Caller;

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

    /// Adds a token. If it is already in use, the error is the caller who has it.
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
