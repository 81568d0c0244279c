//! Guessing what a request costs, without any provider's tokenizer.

use super::{Message, Part};
use crate::record::{Content, Output, json};

pub(crate) const BYTES_PER_TOKEN: usize = 4;
/// Providers scale a picture down to about this, whatever its size in bytes.
pub(crate) const IMAGE_TOKENS: usize = 1500;
/// For the role and the punctuation around a message, call or result.
const FRAMING_BYTES: usize = 16;

pub(crate) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// The output's cost in tokens, expressed as bytes of text.
pub(crate) fn weight_of_output(output: &Output) -> usize {
    let weight = |content: &Content| match content {
        Content::Text { text } => text.len(),
        Content::Image { .. } => IMAGE_TOKENS * BYTES_PER_TOKEN,
    };
    output.content.iter().map(weight).sum()
}

pub(crate) fn weight_of_part(part: &Part) -> usize {
    match part {
        Part::Text { text } => text.len(),
        Part::Call(call) => FRAMING_BYTES + call.tool.len() + call.args.as_json().len(),
        Part::Opaque(opaque) => json::size(&opaque.data).unwrap_or(0),
    }
}

/// Estimates the tokens, leaving out pictures and reasoning, which a server may count very differently or not at all.
pub(crate) fn text_tokens_in(messages: &[Message]) -> u64 {
    let said = messages.iter().flat_map(Message::parts).filter(|part| !matches!(part, Part::Opaque(_)));
    let given = messages.iter().map(|message| match message {
        Message::User { text } => text.len(),
        Message::Assistant { .. } => 0,
        Message::Tool { results } => {
            let parts = results.iter().flat_map(|result| &result.output.content);
            parts.filter_map(Content::as_text).map(str::len).sum()
        }
    });
    tokens_in(said.map(weight_of_part).chain(given).sum())
}

impl Message {
    /// About how many tokens it takes: one for four bytes of text, and 1,500 for a picture.
    pub fn estimated_tokens(&self) -> u64 {
        tokens_in(
            FRAMING_BYTES
                + match self {
                    Self::User { text } => text.len(),
                    Self::Assistant { parts } => parts.iter().map(weight_of_part).sum(),
                    Self::Tool { results } => {
                        results.iter().map(|result| FRAMING_BYTES + weight_of_output(&result.output)).sum()
                    }
                },
        )
    }
}
