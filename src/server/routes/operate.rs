//! Usage and credits, schedules, erasing, reloading, and what monitoring asks for.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::JsonResult;
use crate::Need;
use crate::server::extract::{Body, NoBody, NoFields, Paging};
use crate::server::openapi::{Describe, Route};
use crate::server::{Problem, ServerState};
use crate::service::Session;
use crate::service::operations::forget::{Forget, Forgotten};
use crate::service::operations::pending::CountBacklog;
use crate::service::operations::reload::{Reload, Reloaded};
use crate::service::operations::schedules::{ListSchedules, ListedSchedule};
use crate::service::operations::usage::{AddCredits, Balance, GetLaneUsage, GetUsage, LaneUsage, Spending};

#[derive(Serialize, JsonSchema)]
pub(super) struct Accounts {
    accounts: Vec<Spending>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLot {
    /// Names the lot. The same id again adds nothing.
    id: String,
    credits: u32,
}

pub(super) struct PlainText {
    content_type: &'static str,
    text: String,
}

impl IntoResponse for PlainText {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, self.content_type)], self.text).into_response()
    }
}

impl Describe for PlainText {
    fn describe(route: &mut Route<'_>) {
        route.gives_text();
    }
}

pub(super) async fn get_usage(Extension(session): Extension<Session>) -> JsonResult<Accounts> {
    Ok(Json(Accounts { accounts: session.call(GetUsage).await?.accounts }))
}

pub(super) async fn get_lane_usage(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    Query(paging): Query<Paging>,
) -> JsonResult<LaneUsage> {
    Ok(Json(session.call(GetLaneUsage { lane, after: paging.cursor()?, limit: Some(paging.limit()) }).await?))
}

pub(super) async fn add_credits(
    Extension(session): Extension<Session>,
    Path(account): Path<String>,
    _: Query<NoFields>,
    Body(NewLot { id, credits }): Body<NewLot>,
) -> JsonResult<Balance> {
    Ok(Json(session.call(AddCredits { account, id, credits, by: String::new() }).await?))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Schedules {
    schedules: Vec<ListedSchedule>,
}

pub(super) async fn list_schedules(
    Extension(session): Extension<Session>,
    _: Query<NoFields>,
) -> JsonResult<Schedules> {
    Ok(Json(Schedules { schedules: session.call(ListSchedules).await? }))
}

pub(super) async fn forget(
    Extension(session): Extension<Session>,
    Path(lane): Path<String>,
    _: Query<NoFields>,
) -> JsonResult<Forgotten> {
    Ok(Json(session.call(Forget { lane }).await?))
}

pub(super) async fn reload(
    Extension(session): Extension<Session>,
    _: Query<NoFields>,
    _: NoBody,
) -> JsonResult<Reloaded> {
    Ok(Json(session.call(Reload).await?))
}

pub(super) async fn get_metrics(
    Extension(session): Extension<Session>,
    State(state): State<ServerState>,
) -> Result<PlainText, Problem> {
    let backlog = session.call(CountBacklog).await?;
    for (need, waiting) in [(Need::Approval, backlog.approvals), (Need::Resolution, backlog.resolutions)] {
        metrics::gauge!("relane_waiting_calls", "needs" => need.to_string()).set(waiting as f64);
    }
    metrics::gauge!("relane_unresolved_unknowns").set(backlog.unknowns as f64);
    Ok(PlainText { content_type: "text/plain; version=0.0.4", text: (state.metrics)() })
}

pub(super) async fn get_health(State(state): State<ServerState>) -> Result<PlainText, Problem> {
    state.service.check_health()?;
    Ok(PlainText { content_type: "text/plain; charset=utf-8", text: "ok\n".into() })
}

pub(super) async fn get_openapi(State(state): State<ServerState>) -> Json<Arc<Value>> {
    Json(state.openapi)
}
