//! Every route. The doc comments of their types are the text of the OpenAPI document.

mod decide;
mod events;
mod look;
mod operate;
mod submit;

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Problem;
use super::api::Api;
use crate::{Event, LaneSummary, Rejection, RunReport};

type Answer<T> = Result<Json<T>, Problem>;

const KEY: &str = "The same key again in this lane gives the same run. With other content it gives a 409.";

pub(super) fn all() -> Api {
    let mut api = Api::new();
    (api.post("/v1/lanes/{lane}/batches", submit::submit_batch, "Store a batch as a run, and start it"))
        .header("Idempotency-Key", KEY)
        .query::<submit::Options>()
        .body::<submit::BatchBody>(true)
        .gives::<submit::Accepted>(202);
    (api.post(
        "/v1/lanes/{lane}/messages",
        submit::send_message,
        "Store a prompt as a run, or steer the agent at work",
    ))
    .header("Idempotency-Key", KEY)
    .query::<submit::Options>()
    .body::<submit::MessageBody>(true)
    .gives::<submit::Accepted>(202);
    api.get("/v1/lanes", look::list_lanes, "List the lanes").query::<Paging>().gives::<look::LanePage>(200);
    api.get("/v1/lanes/{lane}", look::get_lane, "Say where a lane stands").gives::<LaneSummary>(200);
    api.get("/v1/lanes/{lane}/runs", look::list_runs, "List a lane's runs")
        .query::<Paging>()
        .gives::<look::RunPage>(200);
    api.get("/v1/lanes/{lane}/runs/{run}", look::get_run, "Give a run's result")
        .query::<look::Waiting>()
        .gives::<RunReport>(200);
    (api.get(
        "/v1/lanes/{lane}/runs/{run}/messages",
        look::get_result_messages,
        "Give an ended batch's results as messages for a model",
    ))
    .query::<look::Wire>()
    .gives::<look::Messages>(200);
    (api.get("/v1/lanes/{lane}/events", events::stream_events, "Stream a lane's events, stored and to come"))
        .header("Last-Event-ID", "Start after this event. It goes before `after`.")
        .query::<events::Cursor>()
        .streams::<Event>();
    api.get("/v1/pending", look::list_pending, "List the calls that wait for a person")
        .query::<Paging>()
        .gives::<look::PendingPage>(200);
    api.post("/v1/calls/{call}/approve", decide::approve, "Let a waiting call run")
        .query::<decide::Place>()
        .body::<NoFields>(false)
        .gives::<decide::Decided>(200);
    api.post("/v1/calls/{call}/deny", decide::deny, "Refuse a waiting call")
        .query::<decide::Place>()
        .body::<decide::Denial>(false)
        .gives::<decide::Decided>(200);
    (api.post("/v1/calls/{call}/resolve", decide::resolve, "Say what became of a held or unknown call"))
        .query::<decide::Place>()
        .body::<decide::Resolving>(true)
        .gives::<decide::Decided>(200);
    api.post("/v1/lanes/{lane}/cancel", decide::cancel, "End a run now, or all of them")
        .query::<decide::Cancelling>()
        .gives::<decide::Ending>(200);
    api.post("/v1/lanes/{lane}/stop", decide::stop, "End a run after its present turn")
        .query::<decide::Which>()
        .gives::<decide::Ending>(200);
    api.post("/v1/lanes/{lane}/release", decide::release, "Let a held lane go on").gives::<LaneSummary>(200);
    api.get("/v1/usage", operate::get_usage, "Give what each account has spent, and its balance")
        .gives::<operate::Accounts>(200);
    (api.get("/v1/lanes/{lane}/usage", operate::get_lane_usage, "Give what a lane and its runs have spent"))
        .query::<Paging>()
        .gives::<operate::LaneUsage>(200);
    (api.post(
        "/v1/accounts/{account}/credits",
        operate::add_credits,
        "Add a lot of credits. Only the operator may",
    ))
    .body::<operate::NewLot>(true)
    .gives::<operate::Balance>(200);
    api.get("/metrics", operate::get_metrics, "Give Prometheus metrics").gives_text("text/plain");
    api.get("/healthz", operate::get_health, "Say whether work is accepted").open().gives_text("text/plain");
    api.get("/openapi.json", operate::get_openapi, "Give this document").gives::<Value>(200);
    api
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paging {
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    /// How many at most: 100 by default, and never over 1,000.
    limit: Option<usize>,
}

/// A field here may change what its sender expects to happen, so it is refused and not ignored.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoFields {}

impl Paging {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// Takes a list that was read with room for one more, and gives the cursor if it has that one.
    fn end_page<T>(&self, items: &mut Vec<T>, cursor: impl FnOnce(&T) -> String) -> Option<String> {
        let has_more = items.len() > self.limit();
        items.truncate(self.limit());
        items.last().filter(|_| has_more).map(cursor)
    }

    fn bad_cursor(&self) -> Rejection {
        Rejection::Invalid(format!("{:?} is not the `next` of a page", self.after))
    }
}

/// Whatever the content type says, since `curl -d` says it is a form. No body is an empty object.
fn parse<T: DeserializeOwned>(body: &str) -> Result<T, Rejection> {
    let body = body.trim_start_matches('\u{feff}');
    // serde would read a list as the fields in their order.
    if body.trim_start().starts_with('[') {
        return Err(Rejection::Invalid("the body must be a JSON object".into()));
    }
    serde_json::from_str(if matches!(body.trim(), "" | "null") { "{}" } else { body })
        .map_err(|error| Rejection::Invalid(format!("the body: {error}")))
}
