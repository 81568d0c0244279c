//! What accounts, lanes and runs have spent, and the credits that pay for it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Items, LaneView, Operation, Operator, Reader, Result};
use crate::journal::{Lot, UsageRow};
use crate::record::{check_account, check_name};
use crate::{Rejection, RunId, Timestamp};

/// What an account, a lane or a run has spent. A run counts once it has ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Spending {
    pub(crate) account: String,
    /// The lane, unless this is about a whole account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lane: Option<String>,
    #[serde(flatten)]
    pub(crate) spent: UsageRow,
    /// The credits that the account has left, if it has lots. Negative after an overdraft.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) balance: Option<i64>,
}

impl Spending {
    fn nothing_in(lane: &LaneView) -> Self {
        Self { account: lane.account().into(), lane: Some(lane.name().into()), ..Self::default() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetUsage;

#[derive(Serialize, Deserialize)]
pub(crate) struct Totals {
    /// Only those that have spent something.
    pub(crate) lanes: Vec<Spending>,
    pub(crate) accounts: Vec<Spending>,
}

impl Operation for GetUsage {
    type Access = Reader;
    type Item = ();
    type Output = Totals;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<Totals> {
        let mut lanes = BTreeMap::<String, Spending>::new();
        let visit = |lane: LaneView, row| {
            lanes.entry(lane.name().into()).or_insert_with(|| Spending::nothing_in(&lane)).spent.add(&row)
        };
        reader.visit_usage(visit).await?;
        let mut sums: BTreeMap<String, UsageRow> =
            reader.accounts().await?.into_iter().map(|account| (account, UsageRow::default())).collect();
        for lane in lanes.values() {
            sums.entry(lane.account.clone()).or_default().add(&lane.spent);
        }
        let mut accounts = Vec::new();
        for (account, spent) in sums {
            let balance = reader.balance(&account).await?;
            accounts.push(Spending { account, lane: None, spent, balance });
        }
        Ok(Totals { lanes: lanes.into_values().collect(), accounts })
    }
}

/// Gives a lane's total, and up to `limit` of its runs that follow `after`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GetLaneUsage {
    pub(crate) lane: String,
    pub(crate) after: Option<RunId>,
    pub(crate) limit: Option<usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct LaneUsage {
    /// Of all its runs, pruned ones too.
    pub(crate) total: Spending,
    pub(crate) runs: Vec<Spending>,
    /// Pass this as `after` for the next page. Null on the last.
    next: Option<String>,
}

impl Operation for GetLaneUsage {
    type Access = Reader;
    type Item = ();
    type Output = LaneUsage;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, reader: Reader, _: Items<'_, Self>) -> Result<LaneUsage> {
        let lane = reader.existing_lane(&self.lane).await?;
        let mut usage = LaneUsage { total: Spending::nothing_in(&lane), runs: Vec::new(), next: None };
        let visit = |spent: UsageRow| {
            usage.total.spent.add(&spent);
            // The row that sums the pruned runs has no id, and `None` sorts first.
            if spent.run <= self.after {
                return;
            }
            if self.limit.is_none_or(|limit| usage.runs.len() < limit) {
                usage.runs.push(Spending { spent, ..Spending::nothing_in(&lane) });
            } else {
                usage.next = usage.runs.last().and_then(|last| last.spent.run).map(|run| run.to_string());
            }
        };
        lane.visit_usage(visit).await?;
        Ok(usage)
    }
}

/// Gives an account a lot of credits. The same `id` again adds nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AddCredits {
    pub(crate) account: String,
    pub(crate) id: String,
    pub(crate) credits: u32,
    pub(crate) by: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Balance {
    pub(crate) account: String,
    pub(crate) balance: i64,
}

impl Operation for AddCredits {
    type Access = Operator;
    type Item = ();
    type Output = Balance;

    const CREATES_STORE: bool = true;

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn run(self, operator: Operator, _: Items<'_, Self>) -> Result<Balance> {
        let Self { account, id, credits, by } = self;
        check_account(&account)?;
        check_name("the lot's id", &id)?;
        let journal = operator.relane.journal();
        journal
            .add_lot(&account, &id, Lot { credits, by: operator.signature(&by), at: Timestamp::now() })
            .await?;
        let balance = journal.balance(&account).await?.ok_or_else(|| Rejection::NoCredit(account.clone()))?;
        Ok(Balance { account, balance: balance.left() })
    }
}
