//! Every key in the store. A letter gives its kind, a zero byte ends a lane's name, and numbers are
//! big-endian so that they sort.

use relane_storage::{Result, StoreError};

use crate::record::{CallId, LaneName, RunId, Slot, Timestamp};

pub(super) const FORMAT: &[u8] = b"F";
pub(super) const IDENTITY: &[u8] = b"I";
pub(super) const SEAL: &[u8] = b"S";
pub(super) const CALLBACK_SECRET: &[u8] = b"W";
pub(super) const STATES: &[u8] = b"L";
pub(super) const UNFINISHED: &[u8] = b"U";
pub(super) const NOTICES: &[u8] = b"N";
pub(super) const USAGE: &[u8] = b"B";
pub(super) const IN_DOUBT: &[u8] = b"X";
const BASES: &[u8] = b"P";
const ACCOUNTS: &[u8] = b"A";
pub(super) const LOTS: &[u8] = b"C";
const DEBTS: &[u8] = b"Q";
pub(super) const COMMITS: &[u8] = b"J";
const SCRATCH: &[u8] = b"M";
const IDEMPOTENCY: &[u8] = b"K";
const DECISIONS: &[u8] = b"D";
pub(super) const CLAIMS: &[u8] = b"E";
pub(super) const CLAIM_ENDS: &[u8] = b"H";
const RECEIVED: &[u8] = b"R";
const FREED_KEYS: &[u8] = b"V";
const JOB_ENDINGS: &[u8] = b"G";
pub(super) const ORIGINS: &[u8] = b"O";
const SCHEDULES: &[u8] = b"T";
pub(super) const FORGOTTEN_KEYS: &[u8] = b"Y";
pub(super) const TROUBLES: &[u8] = b"Z";

fn in_lane(prefix: &[u8], lane: &LaneName, rest: &[u8]) -> Vec<u8> {
    [prefix, lane.as_str().as_bytes(), &[0], rest].concat()
}

/// The global records: the kinds that cannot be rebuilt from a lane's journal.
pub(super) const GLOBAL_KINDS: [&[u8]; 9] =
    [ACCOUNTS, LOTS, DEBTS, USAGE, NOTICES, CLAIMS, CLAIM_ENDS, SCHEDULES, FORGOTTEN_KEYS];

/// What the keys start with that have the lane's name after their letter.
pub(super) fn all_of(lane: &LaneName) -> [Vec<u8>; 14] {
    [
        STATES,
        UNFINISHED,
        NOTICES,
        USAGE,
        IN_DOUBT,
        BASES,
        COMMITS,
        SCRATCH,
        IDEMPOTENCY,
        DECISIONS,
        RECEIVED,
        FREED_KEYS,
        JOB_ENDINGS,
        TROUBLES,
    ]
    .map(|kind| in_lane(kind, lane, &[]))
}

/// Where the record under this [`idempotency`] key is once its lane is forgotten.
pub(super) fn forgotten_key(idempotency: &[u8]) -> Vec<u8> {
    [FORGOTTEN_KEYS, &blake3::hash(idempotency).as_bytes()[..16]].concat()
}

pub(super) fn schedule(name: &str) -> Vec<u8> {
    [SCHEDULES, name.as_bytes()].concat()
}

pub(super) fn state(lane: &LaneName) -> Vec<u8> {
    in_lane(STATES, lane, &[])
}

pub(super) fn unfinished(lane: &LaneName) -> Vec<u8> {
    in_lane(UNFINISHED, lane, &[])
}

pub(super) fn trouble(lane: &LaneName) -> Vec<u8> {
    in_lane(TROUBLES, lane, &[])
}

pub(super) fn in_doubt_in_family(lane: &LaneName) -> Vec<u8> {
    in_lane(IN_DOUBT, &lane.root(), &[])
}

pub(super) fn doubt(lane: &LaneName, call: CallId) -> Vec<u8> {
    [&in_doubt_in_family(lane)[..], &call.to_bytes()].concat()
}

pub(super) fn base(lane: &LaneName) -> Vec<u8> {
    in_lane(BASES, lane, &[])
}

pub(super) fn notice(lane: &LaneName, seq: u64) -> Vec<u8> {
    in_lane(NOTICES, lane, &seq.to_be_bytes())
}

/// The key of a run's usage. Without a run, the key of the sum of pruned runs, which is a prefix of the others.
pub(super) fn usage(lane: &LaneName, run: Option<RunId>) -> Vec<u8> {
    in_lane(USAGE, lane, &run.map(|run| run.to_bytes().to_vec()).unwrap_or_default())
}

pub(super) fn accounts() -> Vec<u8> {
    ACCOUNTS.into()
}

pub(super) fn account(account: &str) -> Vec<u8> {
    [ACCOUNTS, account.as_bytes()].concat()
}

pub(super) fn lot(account: &str, id: &str) -> Vec<u8> {
    [LOTS, account.as_bytes(), &[0], id.as_bytes()].concat()
}

pub(super) fn account_of_lot(key: &[u8]) -> String {
    String::from_utf8_lossy(key[LOTS.len()..].split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

pub(super) fn debts_of(account: &str) -> Vec<u8> {
    [DEBTS, account.as_bytes(), &[0]].concat()
}

/// The key includes the lane, since a copied lane has the same run ids as its original.
pub(super) fn debt(lane: &LaneName, run: RunId) -> Vec<u8> {
    in_lane(&debts_of(lane.account()), lane, &run.to_bytes())
}

pub(super) fn commits_of(lane: &LaneName) -> Vec<u8> {
    in_lane(COMMITS, lane, &[])
}

/// Keyed by its last event, so that a scan from any event starts with the commit that holds it.
pub(super) fn commit(lane: &LaneName, last_seq: u64) -> Vec<u8> {
    in_lane(COMMITS, lane, &last_seq.to_be_bytes())
}

pub(super) fn scratch_of(lane: &LaneName) -> Vec<u8> {
    in_lane(SCRATCH, lane, &[])
}

pub(super) fn scratch(lane: &LaneName, call: CallId, slot: &Slot) -> Vec<u8> {
    let (kind, name) = match slot {
        Slot::Checkpoint => (b"c", ""),
        Slot::Memo(name) => (b"m", name.as_str()),
        Slot::Step(name) => (b"s", name.as_str()),
    };
    in_lane(SCRATCH, lane, &[&call.to_bytes()[..], kind, name.as_bytes()].concat())
}

pub(super) fn idempotency(lane: &LaneName, key: &str) -> Vec<u8> {
    in_lane(IDEMPOTENCY, lane, key.as_bytes())
}

pub(super) fn decisions_on(lane: &LaneName, call: CallId) -> Vec<u8> {
    in_lane(DECISIONS, lane, &call.to_bytes())
}

pub(super) fn decision(lane: &LaneName, call: CallId, seq: u64) -> Vec<u8> {
    [&decisions_on(lane, call)[..], &seq.to_be_bytes()].concat()
}

/// `kind` is `CLAIMS` or `CLAIM_ENDS`.
pub(super) fn effect_key(kind: &[u8], lane: &LaneName, digest: &str) -> Vec<u8> {
    [kind, lane.account().as_bytes(), &[0], digest.as_bytes()].concat()
}

pub(super) fn received(lane: &LaneName, call: CallId) -> Vec<u8> {
    in_lane(RECEIVED, lane, &call.to_bytes())
}

pub(super) fn key_freed(lane: &LaneName, call: CallId) -> Vec<u8> {
    in_lane(FREED_KEYS, lane, &call.to_bytes())
}

pub(super) fn job_ending(lane: &LaneName, call: CallId) -> Vec<u8> {
    in_lane(JOB_ENDINGS, lane, &call.to_bytes())
}

pub(super) fn origins_at(minted_at: Timestamp, within: Option<&LaneName>) -> Vec<u8> {
    let moment = [ORIGINS, &minted_at.as_millis().to_be_bytes()].concat();
    within.map_or(moment.clone(), |lane| in_lane(&moment, lane, &[]))
}

pub(super) fn origin(minted_at: Timestamp, lane: &LaneName, last_seq: u64) -> Vec<u8> {
    [&origins_at(minted_at, Some(lane))[..], &last_seq.to_be_bytes()].concat()
}

/// The lane of a key that has one right after its letter.
pub(super) fn lane_in(key: &[u8]) -> Result<LaneName> {
    key.get(1..)
        .and_then(|rest| parse_lane(rest.split_inclusive(|&byte| byte == 0).next()?))
        .ok_or_else(|| malformed(key))
}

/// The lane and commit of an [`origin`] key.
pub(super) fn origin_in(key: &[u8]) -> Result<(LaneName, u64)> {
    let parts = key.get(ORIGINS.len() + size_of::<u64>()..).and_then(<[u8]>::split_last_chunk);
    parts
        .and_then(|(lane, &seq)| Some((parse_lane(lane)?, u64::from_be_bytes(seq))))
        .ok_or_else(|| malformed(key))
}

fn parse_lane(bytes: &[u8]) -> Option<LaneName> {
    LaneName::new(str::from_utf8(bytes.strip_suffix(&[0])?).ok()?).ok()
}

fn malformed(key: &[u8]) -> StoreError {
    StoreError::Damaged(format!("the key {} is malformed", key.escape_ascii()))
}
