//! The usage ledger by account, lane and run, as one caller may see it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Desk;
use crate::error::check_name;
use crate::journal::{Lot, UsageRow};
use crate::record::check_account;
use crate::{Rejection, Result, Timestamp};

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

impl Desk {
    /// Each of the caller's lanes that has spent something, and then each account.
    pub(crate) async fn spending(&self) -> Result<(Vec<Spending>, Vec<Spending>)> {
        let (journal, mut lanes) = (self.relane.journal(), BTreeMap::<_, UsageRow>::new());
        let visit = |lane, row| {
            if self.sees(&lane) {
                lanes.entry(lane).or_default().add(&row)
            }
        };
        journal.usage(self.prefix.as_bytes(), visit).await?;
        let listed = match &self.caller.account {
            Some(own) => vec![own.clone()],
            None => journal.accounts().await?,
        };
        let mut sums: BTreeMap<String, UsageRow> =
            listed.into_iter().map(|account| (account, UsageRow::default())).collect();
        lanes.iter().for_each(|(lane, spent)| sums.entry(lane.account().into()).or_default().add(spent));
        let mut accounts = Vec::new();
        for (account, spent) in sums {
            let balance = journal.balance(&account).await?.map(|balance| balance.left());
            accounts.push(Spending { account, lane: None, spent, balance });
        }
        let lanes = lanes.into_iter().map(|(lane, spent)| Spending {
            account: lane.account().into(),
            lane: Some(self.shown(lane.to_string())),
            spent,
            balance: None,
        });
        Ok((lanes.collect(), accounts))
    }

    /// Up to `limit` of the lane's runs that `wanted` accepts, and the sum of all of its runs, pruned ones too.
    pub(crate) async fn spending_in(
        &self,
        name: &str,
        wanted: impl Fn(&UsageRow) -> bool,
        limit: usize,
    ) -> Result<(Vec<Spending>, Spending)> {
        let lane = self.existing_lane(name).await?;
        let mut sum = Spending {
            account: lane.lane_name().account().into(),
            lane: Some(name.into()),
            ..Spending::default()
        };
        let mut runs = Vec::new();
        let visit = |_, spent: UsageRow| {
            sum.spent.add(&spent);
            if spent.run.is_some() && runs.len() < limit && wanted(&spent) {
                runs.push(Spending { spent, ..sum.clone() });
            }
        };
        self.relane.journal().usage(format!("{}\0", lane.name()).as_bytes(), visit).await?;
        Ok((runs, sum))
    }

    /// Gives the account's balance. The same `id` again adds nothing.
    pub(crate) async fn add_credits(&self, account: &str, id: &str, credits: u32, by: &str) -> Result<i64> {
        let journal = self.as_operator()?.journal();
        check_account(account)?;
        check_name("the lot's id", id)?;
        journal.add_lot(account, id, Lot { credits, by: self.signature(by), at: Timestamp::now() }).await?;
        Ok(journal.balance(account).await?.ok_or(Rejection::NoCredit(account.into()))?.left())
    }
}
