//! Escaping and shortening untrusted text for a terminal.

use std::fmt::Write;
use std::time::Duration;

/// Control characters, and those that make text appear in another order than it has.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
}

fn escape(text: &str, keep: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut escaped, c| {
        match c {
            _ if keep(c) || !steers(c) => escaped.push(c),
            _ => drop(write!(escaped, "\\u{:04x}", u32::from(c))),
        }
        escaped
    })
}

pub(super) fn harmless(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), |c| matches!(c, '\n' | '\t'))
}

/// Escapes the control characters that serde_json leaves, which are those above the space. The value is unchanged.
pub(super) fn harmless_json(json: &str) -> String {
    escape(json, |_| false)
}

/// At most `width` characters, on one line.
pub(super) fn one_line(text: &str, width: usize) -> String {
    let mut characters = text.trim_end().chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let start: String = characters.by_ref().take(width).collect();
    escape(&start, |_| false) + if characters.next().is_some() { "…" } else { "" }
}

/// Puts a margin before each line, so that a tool cannot pass its text off as relane's own output.
pub(super) fn indented(text: &str) -> String {
    text.lines().map(|line| format!("\n  │ {line}")).collect()
}

pub(super) fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        ..60_000 => format!("{:.1}s", duration.as_secs_f64()),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}
