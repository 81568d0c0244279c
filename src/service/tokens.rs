//! Finding the caller whom a bearer token stands for.

use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

use super::Caller;
use crate::Rejection;
use crate::config::NamedToken;

#[derive(Default)]
pub(crate) struct Tokens(Vec<Token>);

#[derive(Clone)]
pub(crate) struct Token {
    /// Hashes are all of one length, so a comparison's time says nothing of a token.
    hash: [u8; 32],
    pub(crate) caller: Caller,
    /// Set when a reload has removed the token, or changed what it may do.
    pub(crate) revoked: CancellationToken,
}

impl Tokens {
    pub(crate) fn new(named: Vec<NamedToken>, operator_token: &str) -> Result<Self, Rejection> {
        if let Some(NamedToken { name, .. }) = named.iter().find(|token| token.secret == operator_token) {
            return Err(Rejection::at(format_args!("[tokens.{name}]"), "it has the operator's token"));
        }
        let token = |secret: &str, caller| Token {
            hash: blake3::hash(secret.as_bytes()).into(),
            caller,
            revoked: CancellationToken::new(),
        };
        let named = named.into_iter().map(|NamedToken { name, account, role, secret }| {
            token(&secret, Caller { token: Some(name), account: Some(account), role })
        });
        Ok(Self(named.chain([token(operator_token, Caller::operator())]).collect()))
    }

    pub(super) fn find(&self, secret: &[u8]) -> Option<&Token> {
        let given = blake3::hash(secret);
        self.0.iter().fold(None, |found, token| {
            bool::from(token.hash.ct_eq(given.as_bytes())).then_some(token).or(found)
        })
    }

    /// Requests that are under way go on only if their token is unchanged.
    pub(super) fn replace_with(&mut self, mut new: Self) {
        for old in &self.0 {
            match new.0.iter_mut().find(|new| new.hash == old.hash && new.caller == old.caller) {
                Some(same) => same.revoked = old.revoked.clone(),
                None => old.revoked.cancel(),
            }
        }
        *self = new;
    }
}
