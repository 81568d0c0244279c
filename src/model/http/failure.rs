//! What went wrong with a request, and what that means for the next one.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::assembly::{items_of, text_of};
use super::names::Names;
use crate::model::Fault;

const OUT_OF_CREDIT: [&str; 8] = [
    "spend_limit_reached",
    "billing_hard_limit",
    "billing_not_active",
    "insufficient_quota",
    "billing_error",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
];

/// Phrases for a used-up plan allowance, which is worth waiting for only if the server says how long.
const OUT_OF_ALLOWANCE: [&str; 3] = ["usage limit", "usage_limit", "usagelimit"];
/// Error codes that a retry can fix, although they come as bad requests.
const TRANSIENT_CODES: [&str; 3] = ["tool_use_failed", "output_parse_failed", "request_body_timeout"];
/// Phrases that precede a retry delay in an error message.
const BEFORE_A_WAIT: [&str; 4] = ["try again in ", "retry in ", "retry after ", "\"retrydelay\":"];

/// Signs of a context overflow, each a list of phrases that must all appear. A match only saves the trial with a
/// smaller request that an unclear refusal gets.
const OVERFLOW: [&[&str]; 14] = [
    &["prompt is too long"],
    &["input is too long"],
    &["exceeds the context window"],
    &["maximum context length"],
    &["context_length_exceeded"],
    &["input token count", "exceeds"],
    &["maximum prompt length"],
    &["reduce the length of the messages"],
    &["exceeds the available context size"],
    &["exceed_context_size_error"],
    &["greater than the context length"],
    &["exceed context limit"],
    &["request_too_large"],
    &["request too large"],
];

/// An error inside a 200 has no status, so it is retried unless it is of one of these types.
const PERMANENT_TYPES: [&str; 8] = [
    "invalid_request_error",
    "invalid_prompt",
    "_policy",
    "data_residency",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "invalid_api_key",
];

/// A failed request. Its message is not yet redacted, so it may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    pub(super) message: String,
    pub(super) fault: Fault,
    pub(super) may_be_overflow: bool,
    /// The server's message in lower case, if it refused the request before answering and the cause is not clear.
    pub(super) refusal: Option<String>,
}

impl Failure {
    pub(super) fn retryable(message: impl Into<String>) -> Self {
        Self { fault: Fault::Retryable { after: None }, ..Self::terminal(message) }
    }

    pub(super) fn terminal(message: impl Into<String>) -> Self {
        Self { message: message.into(), fault: Fault::Terminal, may_be_overflow: false, refusal: None }
    }

    /// From a response whose status is not a success.
    pub(super) fn of_status(status: u16, advice: Advice, body: &str, names: &Names) -> Self {
        let report = Report::read(&serde_json::from_str(body).unwrap_or_else(|_| body.into()));
        let hint = match status {
            300..=399 => " (redirects are not followed; check base_url)",
            400 | 404 if report.message.contains("v1/responses") => r#" (set api = "responses")"#,
            401 | 403 => " (check api_key_env, and the key in that variable)",
            404 => " (check base_url, api and the model's name; `relane init` names current models)",
            _ => "",
        };
        let colon = if report.message.trim().is_empty() { "" } else { ": " };
        let message = format!("status {status}{hint}{colon}{}", report.message);
        let failure = report.failure(message, Some(status), advice, names);
        let is_unexplained = failure.may_be_overflow && !matches!(failure.fault, Fault::ToolRefused(_));
        Self { refusal: is_unexplained.then(|| report.clues.to_lowercase()), ..failure }
    }

    /// From a body or an event that came with a 200.
    pub(super) fn of_payload(payload: &Value, names: &Names) -> Self {
        let report = Report::read(payload);
        let message = format!("the server reported an error: {}", report.message);
        report.failure(message, report.status, Advice::default(), names)
    }
}

/// What a response's headers say about trying again.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Advice {
    retry: Option<bool>,
    after: Option<Duration>,
}

impl Advice {
    pub(super) fn read(headers: &HeaderMap, now: SystemTime) -> Self {
        let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
        let span = |name, per_second: f64| {
            Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok()
        };
        let date = |name| httpdate::parse_http_date(header(name)?).ok();
        // Measure from the response's `Date` header, since `Retry-After` refers to the server's clock.
        let until_date =
            || Some(date("retry-after")?.duration_since(date("date").unwrap_or(now)).unwrap_or_default());
        Self {
            retry: header("x-should-retry").and_then(|flag| flag.parse().ok()),
            after: span("retry-after-ms", 1000.0).or_else(|| span("retry-after", 1.0)).or_else(until_date),
        }
    }
}

/// An error's body, in any vendor's layout.
struct Report {
    message: String,
    /// The message with its type and codes. The rest of a body may echo the conversation, and mislead.
    clues: String,
    status: Option<u16>,
    wait: Option<Duration>,
}

/// The delay in a message such as "Please try again in 1.9s." or "retry after 45 seconds".
fn wait_in(text: &str) -> Option<Duration> {
    let text = text.to_lowercase();
    let rest = BEFORE_A_WAIT.iter().find_map(|start| Some(text.split_once(start)?.1))?;
    let words =
        Vec::from_iter(rest.split([' ', '"', ',', ')', '\n']).filter(|word| !word.is_empty()).take(2));
    let parse = |words: &[&str]| humantime::parse_duration(words.concat().trim_end_matches('.')).ok();
    parse(words.get(..1)?).or_else(|| parse(&words))
}

impl Report {
    fn read(body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        // A gateway puts what its upstream said in `metadata`.
        let texts = [error, &error["message"], &error["detail"], &error["metadata"]["raw"]];
        let message = Vec::from_iter(texts.into_iter().filter_map(Value::as_str)).join(": ");
        let labels = [&error["type"], &error["code"], &error["param"], &error["details"]["error_code"]];
        let labels = labels.map(text_of);
        let delays = items_of(&error["details"]).iter().map(|detail| text_of(&detail["retryDelay"]));
        let seconds =
            [&error["retry_after"], &error["resets_in_seconds"], &error["metadata"]["retry_after_seconds"]];
        let wait = (delays.filter_map(|delay| humantime::parse_duration(delay).ok()))
            .chain(seconds.iter().filter_map(|seconds| Duration::try_from_secs_f64(seconds.as_f64()?).ok()))
            .chain(wait_in(&message))
            .max();
        let status = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        Self {
            clues: format!("{message} {}", labels.join(" ")),
            message: if message.is_empty() && !body.is_string() { body.to_string() } else { message },
            status: status.filter(|status| (400..600).contains(status)),
            wait,
        }
    }

    fn failure(&self, message: String, status: Option<u16>, advice: Advice, names: &Names) -> Failure {
        let advice = Advice { after: advice.after.or(self.wait), ..advice };
        let (fault, clues) = (self.fault(status, advice, names), self.clues.to_lowercase());
        let mut known =
            OUT_OF_CREDIT.iter().chain(&OUT_OF_ALLOWANCE).chain(&TRANSIENT_CODES).chain(&["api key"]);
        let has_known_cause =
            fault == Fault::Overflow || advice.after.is_some() || known.any(|it| clues.contains(it));
        // Some servers crash on a request that they cannot take.
        let is_about_the_request = match status {
            Some(status) => matches!(status, 400 | 414 | 415 | 422 | 500),
            None => clues.contains("invalid_request") || clues.contains("invalid_prompt"),
        };
        Failure { message, fault, may_be_overflow: is_about_the_request && !has_known_cause, refusal: None }
    }

    fn fault(&self, status: Option<u16>, advice: Advice, names: &Names) -> Fault {
        let clues = self.clues.to_lowercase();
        let says = |phrase: &&str| clues.contains(phrase);
        let is_used_up = advice.after.is_none() && OUT_OF_ALLOWANCE.iter().any(says);
        if status == Some(402) || is_used_up || OUT_OF_CREDIT.iter().any(says) {
            return Fault::Terminal;
        }
        if status == Some(413) || OVERFLOW.iter().any(|phrases| phrases.iter().all(says)) {
            return Fault::Overflow;
        }
        if let (None | Some(400 | 422), Some(tool)) = (status, self.refused_tool(names)) {
            return Fault::ToolRefused(tool.clone());
        }
        // llama.cpp answers 500 when its model takes no images.
        if (matches!(status, Some(400 | 415 | 422)) && ["image", "multimodal"].iter().any(says))
            || (status.is_none()
                && clues.split_whitespace().any(|code| code.contains('_') && code.contains("image")))
            || says(&"image input is not supported")
        {
            return Fault::ImageRefused;
        }
        let is_transient = match status {
            _ if TRANSIENT_CODES.iter().any(says) => true,
            Some(501 | 505) => false,
            Some(status) => matches!(status, 408 | 409 | 425 | 429 | 499..),
            None => !PERMANENT_TYPES.iter().any(says),
        };
        if advice.retry.unwrap_or(is_transient) {
            Fault::Retryable { after: advice.after }
        } else {
            Fault::Terminal
        }
    }

    fn refused_tool<'a>(&self, names: &'a Names) -> Option<&'a String> {
        let after = |start| self.clues.split(start).skip(1);
        let by_name = after("Invalid schema for function '").find_map(|rest| {
            let name = names.ours(rest.split_once('\'')?.0);
            names.offered().iter().find(|offered| *offered == name)
        });
        // Gemini has all tools inside `tools[0]`, so the index that counts is that of the function declaration.
        if let Some(rest) = after("function_declarations[").chain(after("functionDeclarations[")).next() {
            return names.offered().get(rest.split(']').next()?.parse::<usize>().ok()?);
        }
        let by_place = after("tools.").chain(after("tools[")).find_map(|rest| {
            let path = rest.split_whitespace().next()?;
            let index: usize = path.split(['.', ']']).next()?.parse().ok()?;
            // A complaint about any other field would be the same for every tool.
            let its_own =
                ["input_schema", "parameters", "description"].iter().any(|field| path.contains(field));
            names.offered().get(index).filter(|_| its_own)
        });
        by_name.or(by_place)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fixtures::*;
    use super::*;

    fn fault(status: u16, headers: &[(&'static str, &str)], error: Value) -> Fault {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let advice = Advice::read(&headers.collect(), SystemTime::UNIX_EPOCH);
        let names = Names::of(&request(&["read", "clock.now"], vec![]));
        Failure::of_status(status, advice, &json!({"error": error}).to_string(), &names).fault
    }

    #[test]
    fn the_status_decides_unless_the_server_advises_otherwise() {
        for status in [408, 409, 429, 500, 503, 529] {
            assert_eq!(fault(status, &[], json!("no")), RETRY);
            assert_eq!(fault(status, &[("x-should-retry", "false")], json!("no")), Fault::Terminal);
        }
        for status in [307, 400, 401, 403, 404, 422] {
            assert_eq!(fault(status, &[], json!("no")), Fault::Terminal);
            assert_eq!(fault(status, &[("x-should-retry", "true")], json!("no")), RETRY);
        }
    }

    #[test]
    fn a_pause_is_read_as_seconds_milliseconds_or_a_date() {
        let pause = |headers: &[_]| match fault(429, headers, json!("slow down")) {
            Fault::Retryable { after } => after.map(|after| after.as_millis()),
            other => panic!("{other:?}"),
        };
        let at_two = ("retry-after", "Thu, 01 Jan 1970 02:00:00 GMT");
        assert_eq!(pause(&[("retry-after", "7200")]), Some(7_200_000));
        assert_eq!(pause(&[("retry-after", "1"), ("retry-after-ms", "250")]), Some(250));
        assert_eq!(pause(&[at_two]), Some(7_200_000));
        assert_eq!(pause(&[at_two, ("date", "Thu, 01 Jan 1970 03:00:00 GMT")]), Some(0));
        for nonsense in ["-1", "NaN", "1e99", "soon"] {
            assert_eq!(pause(&[("retry-after", nonsense)]), None);
        }
    }

    #[test]
    fn a_pause_is_read_from_the_body_too() {
        let retry_info = json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37s"});
        let upstream = serde_json::to_string_pretty(&json!({"error": {"details": [retry_info]}})).unwrap();
        for (error, millis) in [
            (json!({"message": "Quota exceeded", "details": [{"violations": []}, retry_info]}), 37_000),
            (json!({"message": "Provider returned error", "metadata": {"raw": upstream}}), 37_000),
            (json!({"message": "Please try again in 1.898s. Visit us."}), 1898),
            (json!({"message": "Please try again in 250ms."}), 250),
            (json!({"message": "Please try again in 6m0s"}), 360_000),
            (json!({"message": "Please retry after 45 seconds. To increase it, ask."}), 45_000),
            (json!({"type": "usage_limit_reached", "resets_in_seconds": 90}), 90_000),
        ] {
            let after = Some(Duration::from_millis(millis));
            assert_eq!(fault(429, &[], error.clone()), Fault::Retryable { after }, "{error}");
        }
        assert_eq!(fault(429, &[], json!("Try again in a moment")), RETRY);
    }

    #[test]
    fn the_body_can_say_that_a_fault_lasts_or_passes() {
        for error in [
            json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
            json!("Monthly usage limit reached. Resets in 16 days."),
            json!({"code": "1113", "message": "[1113][Insufficient balance or no resource package.]"}),
        ] {
            assert_eq!(fault(429, &[], error.clone()), Fault::Terminal, "{error}");
        }
        assert_eq!(
            fault(400, &[], json!({"type": "invalid_request_error", "code": "tool_use_failed"})),
            RETRY
        );
    }

    #[test]
    fn being_out_of_credit_is_not_retried() {
        for kind in ["insufficient_quota", "billing_error"] {
            assert_eq!(fault(429, &[("retry-after", "1")], json!({"type": kind})), Fault::Terminal);
        }
    }

    #[test]
    fn overflow_is_known_in_any_wording_and_status() {
        for (status, error) in [
            (400, json!({"message": "prompt is too long: 210000 tokens > 200000 maximum"})),
            (400, json!({"message": "No.", "code": "context_length_exceeded"})),
            (400, json!({"message": "The input token count (9) exceeds the maximum"})),
            (400, json!({"message": "Upstream failed", "metadata": {"raw": "Input is too long."}})),
            (500, json!("the request exceeds the available context size")),
            (413, json!("")),
        ] {
            assert_eq!(fault(status, &[], error.clone()), Fault::Overflow, "{error}");
        }
        let echo = json!({"message": "bad role", "input": "my prompt is too long"});
        assert_eq!(fault(422, &[], echo), Fault::Terminal);
    }

    #[test]
    fn a_refused_picture_is_told_from_other_bad_requests() {
        assert_eq!(fault(400, &[], json!({"message": "Could not process image"})), Fault::ImageRefused);
        assert_eq!(fault(401, &[], json!({"message": "No access to image models"})), Fault::Terminal);
    }

    #[test]
    fn a_refused_schema_names_the_tool_as_we_know_it() {
        for error in [
            json!({"message": "tools.1.custom.input_schema: JSON schema is invalid"}),
            json!({"message": "Invalid schema for function 'clock_now': no"}),
            json!({"message": "No.", "param": "tools[1].function.parameters"}),
            json!({"message": "* GenerateContentRequest.tools[0].function_declarations[1].parameters.x: no"}),
            json!({"message": "Unknown name \"x\" at 'tools[0].function_declarations[1].parameters'"}),
        ] {
            assert_eq!(fault(400, &[], error), Fault::ToolRefused("clock.now".into()));
        }
        for other in ["tools.7.custom.input_schema: no", "tools.1.cache_control: not permitted"] {
            assert_eq!(fault(400, &[], json!(other)), Fault::Terminal);
        }
    }
}
