//! `headers` and `bearer_token_env`, which HTTP tools and MCP servers have alike.

use std::collections::BTreeMap;

use super::variables::{self, Variables};
use crate::model::http::is_secret_name;

/// The headers to send, with their variables filled in.
pub(super) fn expand(
    headers: &BTreeMap<String, String>,
    bearer_token_env: Option<&str>,
    variables: &mut Variables,
) -> Result<BTreeMap<String, String>, String> {
    let mut expanded = BTreeMap::new();
    for (name, value) in headers {
        expanded.insert(name.to_lowercase(), variables.expand(value)?);
    }
    if let Some(name) = bearer_token_env {
        // The error does not quote the variable's name, in case the token itself was pasted there.
        let token = variables.get(name).filter(|token| !token.trim().is_empty());
        let token = token.ok_or("the variable that bearer_token_env names is not set")?;
        expanded.insert("authorization".into(), format!("Bearer {}", token.trim()));
    }
    Ok(expanded)
}

/// The variables that hold the secrets among them.
pub(super) fn secret_variables<'a>(
    headers: &'a BTreeMap<String, String>,
    bearer_token_env: Option<&'a str>,
) -> impl Iterator<Item = String> {
    let secret = headers.iter().filter(|(name, _)| is_secret_name(name));
    secret.flat_map(|(_, value)| variables::named_in(value)).chain(bearer_token_env).map(String::from)
}
