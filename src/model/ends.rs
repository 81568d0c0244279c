//! What the servers' finish reasons mean. Calls run only after a reason that is listed as a normal end.

use super::Finish;

const GOOD: [&str; 11] = [
    "stop",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
    "end",
    "end_of_turn",
    "complete",
    "completed",
    "finished",
    "normal",
];
const CALLS: [&str; 5] = ["tool_calls", "tool_call", "tool_use", "function_call", "tool-calls"];
const CUT: [&str; 7] = [
    "length",
    "max_tokens",
    "max_output_tokens",
    "model_length",
    "model_context_window_exceeded",
    "pause_turn",
    "compaction",
];
const DECLINED: [&str; 12] = [
    "refusal",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "sensitive",
    "safety",
    "image_safety",
    "recitation",
    "blocklist",
    "prohibited_content",
    "spii",
    "error_toxic",
];

fn is_among(words: &[&str], reason: &str) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(reason))
}

/// Classifies a finish reason. `None` if it reports a server's failure, or is not known.
pub(crate) fn finish_of(reason: &str) -> Option<Finish> {
    let kinds: [(&[&str], _); 4] = [
        (&GOOD, Finish::Complete),
        (&CALLS, Finish::Complete),
        (&CUT, Finish::Truncated),
        (&DECLINED, Finish::Refused),
    ];
    kinds.into_iter().find_map(|(words, finish)| is_among(words, reason).then_some(finish))
}

#[cfg(feature = "providers")]
pub(crate) fn promises_calls(reason: &str) -> bool {
    is_among(&CALLS, reason)
}
