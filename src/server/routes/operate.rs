use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use relane_storage::StoreError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, NoFields, Paging, parse};
use crate::journal::UsageRow;
use crate::record::DEFAULT_ACCOUNT;
use crate::runtime::Backlog;
use crate::server::{Desk, Document, Problem, Service, Spending};
use crate::{Error, Need, Rejection, RunId};

#[derive(Serialize, JsonSchema)]
pub(super) struct Accounts {
    accounts: Vec<Spending>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LaneUsage {
    /// Of all its runs, pruned ones too.
    total: Spending,
    runs: Vec<Spending>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLot {
    /// Names the lot. The same id again adds nothing.
    id: String,
    credits: u32,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Balance {
    account: String,
    balance: i64,
}

pub(super) async fn get_usage(Extension(desk): Extension<Desk>) -> Answer<Accounts> {
    Ok(Json(Accounts { accounts: desk.spending().await?.1 }))
}

pub(super) async fn get_lane_usage(
    Extension(desk): Extension<Desk>,
    Path(lane): Path<String>,
    Query(paging): Query<Paging>,
) -> Answer<LaneUsage> {
    let after = (!paging.after.is_empty())
        .then(|| paging.after.parse::<RunId>())
        .transpose()
        .map_err(|_| paging.bad_cursor())?;
    let (mut runs, total) =
        desk.spending_in(&lane, |row: &UsageRow| row.run > after, paging.limit() + 1).await?;
    let next =
        paging.end_page(&mut runs, |last| last.spent.run.map(|run| run.to_string()).unwrap_or_default());
    Ok(Json(LaneUsage { total, runs, next }))
}

pub(super) async fn add_credits(
    Extension(desk): Extension<Desk>,
    Path(account): Path<String>,
    _: Query<NoFields>,
    body: String,
) -> Answer<Balance> {
    let NewLot { id, credits } = parse(&body)?;
    Ok(Json(Balance { balance: desk.add_credits(&account, &id, credits, "").await?, account }))
}

pub(super) async fn get_metrics(
    Extension(desk): Extension<Desk>,
    State(service): State<Service>,
) -> Result<Response, Problem> {
    if desk.caller.account.as_ref().is_some_and(|account| account != DEFAULT_ACCOUNT) {
        return Err(Rejection::Forbidden(
            "the metrics cover all accounts, so they need a token of the default one".into(),
        )
        .into());
    }
    let Backlog { approvals, resolutions, unknowns } = service.relane.backlog().await?;
    for (need, waiting) in [(Need::Approval, approvals), (Need::Resolution, resolutions)] {
        metrics::gauge!("relane_waiting_calls", "needs" => need.to_string()).set(waiting as f64);
    }
    metrics::gauge!("relane_unresolved_unknowns").set(unknowns as f64);
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], (service.metrics)()).into_response())
}

pub(super) async fn get_health(State(service): State<Service>) -> Result<&'static str, Problem> {
    if let Some(cluster) = service.relane.journal().cluster() {
        // This route is open, so it does not say where the database is.
        cluster.lease().map_err(|_| StoreError::Unavailable("this node cannot reach the database".into()))?;
    }
    if service.relane.is_closing() { Err(Error::ShuttingDown.into()) } else { Ok("ok\n") }
}

pub(super) async fn get_openapi(Extension(document): Extension<Document>) -> Response {
    Json(document.0).into_response()
}
