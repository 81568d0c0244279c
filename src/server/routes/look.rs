//! Reading lanes, runs, waiting calls and tools.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JsonResult;
use crate::server::extract::{NoFields, Paging};
use crate::service::Session;
use crate::service::operations::lanes::{GetLane, ListLanes, RankLanes};
use crate::service::operations::pending::{GetPendingPage, PendingPage};
use crate::service::operations::runs::{Format, GetResultMessages, GetRun, ListRuns, Messages};
use crate::service::operations::tools::{ListTools, ListToolsAway, ListedTool};
use crate::{Capability, LaneSummary, Rejection, RunId, RunReport};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Serialize, JsonSchema)]
pub(super) struct LanePage {
    lanes: Vec<LaneSummary>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RunPage {
    runs: Vec<RunReport>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tools {
    tools: Vec<ListedTool>,
    /// Why each tool that is away is so. A name that ends in `*` stands for all the tools of a server.
    away: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LanesQuery {
    /// Only lanes with this in their names, in any case.
    #[serde(default)]
    q: String,
    /// By default by name.
    order: Option<Order>,
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    /// How many at most: 100 by default, and never over 1,000.
    limit: Option<usize>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    Name,
    /// Those that need a person, those in trouble, those at work, and the rest. A lane may move between two pages.
    Urgency,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PendingQuery {
    /// Also the calls that have ended as unknown, and are not resolved.
    #[serde(default)]
    unknown: bool,
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    /// How many at most: 100 by default, and never over 1,000.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunQuery {
    /// Answer once the run has ended or waits for a person, or after this many seconds (an hour at most).
    #[serde(default)]
    wait: f64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct MessagesQuery {
    /// Whose messages to give. By default OpenAI's.
    format: Option<Format>,
    /// How many seconds to wait for the run to end.
    #[serde(default)]
    wait: f64,
}

pub(super) async fn list_lanes(
    Extension(session): Extension<Session>,
    Query(LanesQuery { q: containing, order, after, limit }): Query<LanesQuery>,
) -> JsonResult<LanePage> {
    let paging = Paging { after, limit };
    let limit = paging.limit();
    if order == Some(Order::Urgency) {
        let skip: usize = paging.cursor()?.unwrap_or(0);
        let (lanes, has_more) = session.collect(RankLanes { containing, skip, limit }).await?;
        return Ok(Json(LanePage { lanes, next: has_more.then(|| (skip + limit).to_string()) }));
    }
    let (lanes, next) =
        session.collect(ListLanes { after: paging.after, containing, limit: Some(limit) }).await?;
    Ok(Json(LanePage { lanes, next }))
}

pub(super) async fn get_lane(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
) -> JsonResult<LaneSummary> {
    Ok(Json(session.call(GetLane { lane }).await?))
}

pub(super) async fn list_runs(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    Query(paging): Query<Paging>,
) -> JsonResult<RunPage> {
    let after = paging.cursor()?.unwrap_or(0);
    let (runs, next) = session.collect(ListRuns { lane, after, limit: Some(paging.limit()) }).await?;
    Ok(Json(RunPage { runs, next: next.map(|seq| seq.to_string()) }))
}

pub(super) async fn get_run(
    Extension(session): Extension<Session>,
    Path((lane, run)): Path<(String, RunId)>,
    Query(query): Query<RunQuery>,
) -> JsonResult<RunReport> {
    Ok(Json(session.call(GetRun { lane, run, wait: wait_of(query.wait)? }).await?))
}

pub(super) async fn get_result_messages(
    Extension(session): Extension<Session>,
    Path((lane, run)): Path<(String, RunId)>,
    Query(query): Query<MessagesQuery>,
) -> JsonResult<Messages> {
    let run = GetRun { lane, run, wait: wait_of(query.wait)? };
    Ok(Json(session.call(GetResultMessages { run, format: query.format.unwrap_or(Format::OpenAi) }).await?))
}

fn wait_of(seconds: f64) -> Result<Duration, Rejection> {
    Duration::try_from_secs_f64(seconds.clamp(f64::MIN, LONGEST_WAIT.as_secs_f64()))
        .map_err(|_| Rejection::Invalid("wait is a number of seconds".into()))
}

pub(super) async fn list_pending(
    Extension(session): Extension<Session>,
    Query(PendingQuery { unknown, after, limit }): Query<PendingQuery>,
) -> JsonResult<PendingPage> {
    let paging = Paging { after, limit };
    let page = GetPendingPage { after: paging.cursor()?, limit: paging.limit(), with_unknowns: unknown };
    Ok(Json(session.call(page).await?))
}

pub(super) async fn list_tools(
    Extension(session): Extension<Session>,
    _: Query<NoFields>,
) -> JsonResult<Tools> {
    let tools = session.call(ListTools { capability: Capability::Full }).await?;
    Ok(Json(Tools { tools, away: session.call(ListToolsAway).await? }))
}
