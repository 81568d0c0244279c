//! OpenAI's Responses API. Each request has the whole conversation, so nothing is stored at the provider.

mod output;
mod request;
mod response;
#[cfg(test)]
mod tests;

pub(super) use self::response::Items;
use super::client::Protocol;

pub(super) const PROTOCOL: Protocol = Protocol {
    name: "responses",
    path: "responses",
    key_header: "authorization",
    key_prefix: "Bearer ",
    headers: &[],
    our_fields: &["input", "instructions", "store", "previous_response_id", "conversation", "background"],
    encode: request::encode,
};
