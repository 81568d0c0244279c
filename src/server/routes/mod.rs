//! Every route. The doc comments of their types are the text of the OpenAPI document.

mod calls;
mod decide;
mod events;
pub(super) mod for_page;
mod look;
mod operate;
mod outliving;
mod submit;

use axum::Json;

use super::Problem;
use super::openapi::Api;

type JsonResult<T> = Result<Json<T>, Problem>;

#[rustfmt::skip]
pub(super) fn all() -> Api {
    let mut api = Api::new();
    api.post("/v1/lanes/{lane}/batches", submit::submit_batch, "Store a batch as a run, and start it");
    api.post("/v1/lanes/{lane}/messages", submit::send_message, "Store a prompt as a run, or steer the agent at work");
    api.get("/v1/lanes", look::list_lanes, "List the lanes");
    api.get("/v1/lanes/{lane}", look::get_lane, "Say where a lane stands");
    api.get("/v1/lanes/{lane}/runs", look::list_runs, "List a lane's runs");
    api.get("/v1/lanes/{lane}/runs/{run}", look::get_run, "Give a run's result");
    api.get("/v1/lanes/{lane}/runs/{run}/messages", look::get_result_messages,
        "Give an ended batch's results as messages for a model");
    api.get("/v1/lanes/{lane}/events", events::stream_events, "Stream a lane's events, stored and to come");
    api.get("/v1/pending", look::list_pending, "List the calls that wait for a person");
    api.get("/v1/tools", look::list_tools, "List the tools, and say which are away");
    api.get("/v1/calls", calls::search_calls, "Find calls by lane, tool, outcome and text");
    api.get("/v1/calls/{call}", calls::get_call, "Give one call, with its nested calls");
    api.post("/v1/calls/{call}/approve", decide::approve, "Let a waiting call run, perhaps with other arguments");
    api.post("/v1/calls/{call}/deny", decide::deny, "Refuse a waiting call");
    api.post("/v1/calls/{call}/resolve", decide::resolve, "Say what became of a held or unknown call");
    api.post("/v1/calls/{call}/probe", decide::probe, "Ask the probe of a held or unknown call again");
    api.post("/v1/calls/{call}/free-key", decide::free_key, "Take an effect key from the call that holds it");
    api.post("/v1/calls/{call}/complete", outliving::complete, "Give a deferred call its result");
    api.post("/v1/callbacks/{token}", outliving::call_back, "Give a deferred call its result, at its callback URL");
    api.post("/v1/jobs/{job}/kill", outliving::kill_job, "Kill a background job");
    api.post("/v1/lanes/{lane}/cancel", decide::cancel, "End a run now, or all of them");
    api.post("/v1/lanes/{lane}/stop", decide::stop, "End a run after its present turn");
    api.post("/v1/lanes/{lane}/release", decide::release, "Let a held lane go on");
    api.delete("/v1/lanes/{lane}", operate::forget, "Erase an idle lane and its subagents");
    api.get("/v1/schedules", operate::list_schedules, "List the schedules, with their next times and last runs");
    api.get("/v1/usage", operate::get_usage, "Give what each account has spent, and its balance");
    api.get("/v1/lanes/{lane}/usage", operate::get_lane_usage, "Give what a lane and its runs have spent");
    api.post("/v1/accounts/{account}/credits", operate::add_credits, "Add a lot of credits. Only the operator may");
    api.post("/v1/reload", operate::reload, "Read the settings again. Only the operator may");
    api.get("/metrics", operate::get_metrics, "Give Prometheus metrics");
    api.get("/healthz", operate::get_health, "Say whether work is accepted");
    api.get("/openapi.json", operate::get_openapi, "Give this document");
    api
}
