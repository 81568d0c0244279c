//! The usage ledger, and accounts' credits.
//!
//! A run's last commit adds its row to the ledger, and its debt to its account's outbox. Debts are later moved
//! into the account's record under the account's own fence. Either way a debt counts exactly once.

use relane_storage::Scan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Journal, keys};
use crate::error::{Rejection, Result};
use crate::machine::Funds;
use crate::record::{Charge, LaneName, RunId, Timestamp, Usage, codec};

/// Once an account's outbox has this many debts, they are moved into its record.
const DEBTS_TO_SETTLE: usize = 32;

/// What one run spent, or several together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct UsageRow {
    /// The run, if this is about one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<RunId>,
    /// How many runs this is about.
    pub(crate) runs: u64,
    /// When the last of them ended.
    pub(crate) at: Option<Timestamp>,
    pub(crate) usage: Usage,
    pub(crate) credits: u64,
}

impl UsageRow {
    pub(super) fn of_run(run: RunId, at: Timestamp, charge: Charge) -> Self {
        Self { run: Some(run), runs: 1, at: Some(at), usage: charge.usage, credits: charge.credits }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        (self.runs, self.at) = (self.runs + other.runs, self.at.max(other.at));
        self.credits = self.credits.saturating_add(other.credits);
        self.usage += other.usage;
    }
}

/// Credits that were given to an account.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lot {
    pub(crate) credits: u32,
    pub(crate) by: String,
    pub(crate) at: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Balance {
    granted: u64,
    debited: u64,
}

impl Balance {
    /// Negative after an overdraft.
    pub(crate) fn left(self) -> i64 {
        self.granted.checked_signed_diff(self.debited).unwrap_or(i64::MIN)
    }
}

impl Journal {
    /// The same `id` again adds nothing.
    pub(crate) async fn add_lot(&self, account: &str, id: &str, lot: Lot) -> Result<()> {
        self.commit_in_scope(&format!("account {account}"), async |commit| {
            match self.get::<Lot>(&keys::lot(account, id), "a credit lot").await? {
                Some(earlier) if earlier.credits == lot.credits => return Ok(()),
                Some(earlier) => {
                    return Err(Rejection::Conflict(format!(
                        "lot {id:?} was already added, with {} credits",
                        earlier.credits
                    ))
                    .into());
                }
                None => commit.put(keys::lot(account, id), codec::encode(&lot)),
            }
            let mut balance = self.settled(account).await?.unwrap_or_default();
            balance.granted += u64::from(lot.credits);
            commit.put(keys::account(account), codec::encode(&balance));
            Ok(())
        })
        .await
    }

    /// `None` if the account has no lots.
    pub(crate) async fn balance(&self, account: &str) -> Result<Option<Balance>> {
        Ok(self.balance_and_debts(account).await?.map(|(balance, _)| balance))
    }

    pub(crate) async fn funds(&self, account: &str) -> Result<Funds> {
        let Some((balance, debts)) = self.balance_and_debts(account).await? else {
            return Ok(Funds::Unlimited);
        };
        // Settling does not change the balance, so it can be skipped if another node is already doing it.
        if debts.len() >= DEBTS_TO_SETTLE
            && let Err(error) = self.settle(account).await
        {
            tracing::debug!(account, %error, "left the debts in the outbox");
        }
        Ok(if balance.left() > 0 { Funds::Available } else { Funds::Exhausted(account.into()) })
    }

    pub(crate) async fn settle(&self, account: &str) -> Result<()> {
        self.try_commit_in_scope(&format!("account {account}"), async |commit| {
            if let Some((balance, debts)) = self.balance_and_debts(account).await? {
                commit.put(keys::account(account), codec::encode(&balance));
                debts.into_iter().for_each(|key| commit.delete(key));
            }
            Ok(())
        })
        .await
    }

    async fn settled(&self, account: &str) -> Result<Option<Balance>> {
        self.get(&keys::account(account), "an account").await
    }

    /// The balance after the debts in the outbox, and their keys.
    async fn balance_and_debts(&self, account: &str) -> Result<Option<(Balance, Vec<Vec<u8>>)>> {
        let mut settled = self.settled(account).await?;
        while let Some(mut balance) = settled {
            let debts = self.scan_all(Scan::prefix(keys::debts_of(account))).await?;
            // If the record has changed, debts may have moved between the two reads.
            if std::mem::replace(&mut settled, self.settled(account).await?) == settled {
                for (_, credits) in &debts {
                    balance.debited = balance.debited.saturating_add(codec::decode(credits, "a debt")?);
                }
                return Ok(Some((balance, debts.into_iter().map(|(key, _)| key).collect())));
            }
        }
        Ok(None)
    }

    /// The accounts that have lots.
    pub(crate) async fn accounts(&self) -> Result<Vec<String>> {
        let stored = self.scan_all(Scan::prefix(keys::accounts())).await?;
        Ok(stored
            .iter()
            .map(|(key, _)| String::from_utf8_lossy(&key[keys::accounts().len()..]).into())
            .collect())
    }

    /// Shows `visit` the rows of the lanes whose names start with `prefix`, by lane and then by run.
    pub(crate) async fn usage(&self, prefix: &[u8], mut visit: impl FnMut(LaneName, UsageRow)) -> Result<()> {
        let mut scan = Scan::prefix([keys::USAGE, prefix].concat());
        loop {
            let page = self.store.scan(scan.clone()).await?;
            for (key, value) in &page.entries {
                visit(keys::lane_in(key)?, codec::decode(value, "a row of the usage ledger")?);
            }
            match page.entries.last() {
                Some((last, _)) if page.more => scan = scan.after(last),
                _ => return Ok(()),
            }
        }
    }
}
