//! The claims on effect keys. A claim can be made only where there is none, and only its holder's lane changes it.

use std::sync::Arc;

use relane_storage::{Commit, Fence, Scan, Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::erasure::Writes;
use super::{Journal, keys};
use crate::error::{Rejection, Result};
use crate::machine::{KeyChange, KeyEnd};
use crate::record::{CallId, KeyFreed, LaneName, Output, codec};

const CLAIMS_PER_PAGE: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub(crate) digest: String,
    pub(crate) lane: String,
    pub(crate) call: CallId,
    pub(crate) args: Arc<Value>,
    /// Of the arguments that count.
    pub(crate) fingerprint: String,
}

/// It names its call, since it is read apart from the claim, which may have changed hands in between.
#[derive(Serialize, Deserialize)]
struct EndRecord {
    call: CallId,
    end: KeyEnd,
}

impl Journal {
    /// The claims on a key in the account of `lane`.
    pub(crate) async fn claims_on(&self, lane: &LaneName, digest: &str) -> Result<Vec<Claim>> {
        let entries = self.scan_all(Scan::prefix(keys::effect_key(keys::CLAIMS, lane, digest))).await?;
        entries.iter().map(|(_, value)| Ok(codec::decode(value, "an effect key")?)).collect()
    }

    pub(crate) async fn end_of(&self, claim: &Claim) -> Result<Option<KeyEnd>> {
        let key = keys::effect_key(keys::CLAIM_ENDS, &LaneName::new(&claim.lane)?, &claim.digest);
        let record: Option<EndRecord> = self.get(&key, "the result of an effect key").await?;
        Ok(record.filter(|record| record.call == claim.call).map(|record| record.end))
    }

    pub(crate) async fn key_freed(&self, lane: &LaneName, holder: CallId) -> Result<Option<KeyFreed>> {
        self.get(&keys::key_freed(lane, holder), "the freeing of a key").await
    }

    /// Gives whether the key was free. `fence` is that of the claim's lane, so a former owner can claim nothing.
    pub(crate) async fn try_claim(&self, fence: &Fence, claim: &Claim) -> Result<bool> {
        self.honours_inserts.get_or_try_init(|| self.check_inserts(fence)).await?;
        let key = keys::effect_key(keys::CLAIMS, &LaneName::new(&claim.lane)?, &claim.digest);
        self.try_insert(fence, key, codec::encode(claim)).await
    }

    async fn try_insert(&self, fence: &Fence, key: Vec<u8>, value: Vec<u8>) -> Result<bool> {
        let mut commit = Commit::new(fence.clone());
        commit.insert(key, value);
        match self.store.commit(commit).await {
            Err(StoreError::KeyExists) => Ok(false),
            committed => Ok(committed.map(|()| true)?),
        }
    }

    /// An embedder's store from before there were inserts takes one for a put, and would give a key to every claim.
    async fn check_inserts(&self, fence: &Fence) -> Result<()> {
        let Some(marker) = self.store.get(keys::FORMAT).await? else { return Ok(()) };
        if self.try_insert(fence, keys::FORMAT.into(), marker).await? {
            let why = "this store does not check `Commit::new_keys`, so effect keys cannot hold on it";
            return Err(Rejection::Invalid(why.into()).into());
        }
        Ok(())
    }

    /// Keeps the key, without its holder's lane, arguments and result.
    pub(super) async fn erase_claim(&self, writes: &mut Writes, root: &LaneName, digest: &str) -> Result<()> {
        let [claim_key, end_key] =
            [keys::CLAIMS, keys::CLAIM_ENDS].map(|kind| keys::effect_key(kind, root, digest));
        let claim: Option<Claim> = self.get(&claim_key, "an effect key").await?;
        let Some(claim) =
            claim.filter(|claim| LaneName::new(&claim.lane).is_ok_and(|lane| lane.root() == *root))
        else {
            return Ok(());
        };
        if let Some(KeyEnd::Succeeded { expires, .. }) = self.end_of(&claim).await? {
            let output = Arc::new(Output::text("[It has succeeded. Its result was erased with its lane.]"));
            let record = EndRecord { call: claim.call, end: KeyEnd::Succeeded { output, expires } };
            writes.push((end_key, Some(codec::encode(&record))));
        }
        let erased = Claim { lane: root.forgotten().to_string(), args: Arc::new("[erased]".into()), ..claim };
        writes.push((claim_key, Some(codec::encode(&erased))));
        Ok(())
    }

    /// Some of the claims, of all accounts, that follow `after`. None are left once this is empty.
    pub(crate) async fn claims(&self, after: Option<&Claim>) -> Result<Vec<Claim>> {
        let after = match after {
            Some(claim) => keys::effect_key(keys::CLAIMS, &LaneName::new(&claim.lane)?, &claim.digest),
            None => Vec::new(),
        };
        let page = self.store.scan(Scan::prefix(keys::CLAIMS).after(&after).limit(CLAIMS_PER_PAGE)).await?;
        page.entries.iter().map(|(_, value)| Ok(codec::decode(value, "an effect key")?)).collect()
    }
}

/// Adds `change` to a commit of `lane`, if its call is still the holder. That of a copied lane never is.
pub(super) async fn write(
    store: &dyn Store,
    commit: &mut Commit,
    lane: &LaneName,
    KeyChange { call, digest, end }: &KeyChange,
) -> Result<(), StoreError> {
    let [claim_key, end_key] =
        [keys::CLAIMS, keys::CLAIM_ENDS].map(|kind| keys::effect_key(kind, lane, digest));
    // A damaged claim is left as it is: it keeps its key from every call.
    let claim =
        store.get(&claim_key).await?.and_then(|bytes| codec::decode::<Claim>(&bytes, "an effect key").ok());
    match end.clone() {
        _ if !claim.is_some_and(|claim| claim.call == *call && claim.lane == lane.as_str()) => {}
        Some(end) => commit.put(end_key, codec::encode(&EndRecord { call: *call, end })),
        None => [claim_key, end_key].into_iter().for_each(|key| commit.delete(key)),
    }
    Ok(())
}
