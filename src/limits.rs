//! The limits on queues, payloads and nesting. `docs/limits.md` says what happens past each.

pub(crate) const REQUEST_BYTES: usize = 16 << 20;
pub(crate) const CALLS_IN_BATCH: usize = 10_000;
/// The [weight](crate::record::weight) of a batch's JSON: its arguments, its nested calls' and its results' details.
pub(crate) const BATCH_WEIGHT: usize = NESTED_ARGUMENT_BYTES_IN_BATCH + REQUEST_BYTES;
/// The weight of one message from a model or MCP server, or one value of a script. Lower, since these get copied.
pub(crate) const MESSAGE_WEIGHT: usize = 64 << 20;
pub(crate) const NESTING: usize = 128;
/// The length of a lane, tool, memo or step name, an idempotency key, a caller's id, or a decider's name.
pub(crate) const NAME_BYTES: usize = 256;
pub(crate) const NOTE_BYTES: usize = 1 << 20;
/// The length of an error or a reason that is quoted in an event.
pub(crate) const MESSAGE_CHARS: usize = 2000;

pub(crate) const RUNS_IN_LANE: usize = 128;
pub(crate) const COMMANDS_IN_MAILBOX: usize = 1024;
pub(crate) const UNRESOLVED_IN_LANE: usize = 10_000;

pub(crate) const RESULT_BYTES: usize = 16 << 20;
pub(crate) const RESULT_BYTES_IN_BATCH: usize = 128 << 20;
/// What a result may still have once its batch's share is used up.
pub(crate) const LATE_RESULT_BYTES: usize = 4 << 10;
pub(crate) const CHECKPOINT_BYTES: usize = 256 << 10;
pub(crate) const TOOLS_ADDED_BY_RESULT: usize = 1024;
pub(crate) const MEMO_BYTES: usize = 1 << 20;
pub(crate) const MEMO_BYTES_IN_CALL: usize = 16 << 20;
pub(crate) const MEMOS_IN_CALL: usize = 10_000;

/// Interruptions in a row without a stored memo, after which a call is not started again.
pub(crate) const STRIKES: u32 = 5;
/// Attempts of one call. This stops a call that evades `STRIKES` by storing a memo before each crash.
pub(crate) const ATTEMPTS: u32 = 100;
/// Probes that never answered, after which the probe itself is suspected of killing the process.
pub(crate) const PROBES: u32 = 5;

pub(crate) const BACKGROUND_JOBS_IN_LANE: usize = 16;
/// The size of a result that arrives from outside.
pub(crate) const DELIVERED_BYTES: usize = 1 << 20;

pub(crate) const PROMPT_BYTES: usize = 4 << 20;
pub(crate) const RESPONSE_BYTES: usize = 16 << 20;
pub(crate) const MESSAGES_IN_INBOX: usize = 128;
/// The window of a model that states none, which bounds a transcript in memory.
pub(crate) const CONTEXT_TOKENS: u64 = 16 << 20;
pub(crate) const OUTPUT_RETRIES: u32 = 3;
/// A run fails after this many crashed requests in a row, or this many batches in which a crash left an unknown.
pub(crate) const CRASHES_IN_RUN: u32 = 5;

pub(crate) const NESTED_CALLS_IN_BATCH: usize = 10_000;
pub(crate) const NESTED_ARGUMENT_BYTES_IN_BATCH: usize = 128 << 20;
pub(crate) const NESTED_DEPTH: usize = 8;
pub(crate) const SUBAGENT_DEPTH: usize = 3;
pub(crate) const SUBAGENTS_IN_RUN: u32 = 32;

/// The size of a lane that is imported or forked, which is stored in one commit.
pub(crate) const COPY_BYTES: usize = 512 << 20;
