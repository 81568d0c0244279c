//! Finding calls.

use axum::extract::{Path, Query};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JsonResult;
use crate::server::extract::{Paging, blank_as_none};
use crate::service::Session;
use crate::service::operations::history::{FindCall, LaneCall};
use crate::service::operations::search::{CallFilter, CallPage, SearchCalls};
use crate::{CallId, CallReport, Outcome, Rejection};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SearchQuery {
    /// Only this lane and its subagents.
    #[serde(default, deserialize_with = "blank_as_none")]
    lane: Option<String>,
    /// Only calls of this tool.
    #[serde(default, deserialize_with = "blank_as_none")]
    tool: Option<String>,
    /// Only calls with this outcome.
    #[serde(default, deserialize_with = "blank_as_none")]
    outcome: Option<Outcome>,
    /// Words that must all be in the tool's name, the arguments or the result, in any case and order.
    #[serde(default)]
    q: String,
    /// The `next` of the page before.
    #[serde(default)]
    after: String,
    /// How many at most: 100 by default, and never over 1,000.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CallQuery {
    /// Which lane's, if the call's lane has been copied. By default the first by name.
    lane: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CallInLane {
    lane: String,
    #[serde(flatten)]
    call: CallReport,
}

pub(super) async fn search_calls(
    Extension(session): Extension<Session>,
    Query(SearchQuery { lane, tool, outcome, q, after, limit }): Query<SearchQuery>,
) -> JsonResult<CallPage> {
    let (filter, paging) =
        (CallFilter { tool, outcome, words: q, ..CallFilter::default() }, Paging { after, limit });
    Ok(Json(
        session.call(SearchCalls { lane, filter, after: paging.cursor()?, limit: paging.limit() }).await?,
    ))
}

pub(super) async fn get_call(
    Extension(session): Extension<Session>,
    Path(call): Path<CallId>,
    Query(CallQuery { lane }): Query<CallQuery>,
) -> JsonResult<CallInLane> {
    let (found, ()) = session.collect(FindCall { call }).await?;
    let found = found.into_iter().find(|found| lane.as_ref().is_none_or(|lane| *lane == found.lane));
    let LaneCall { lane, call } = found.ok_or(Rejection::NoSuchCall(call))?;
    Ok(Json(CallInLane { lane, call }))
}
