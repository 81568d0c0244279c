// The daemon's HTTP API. Paths are relative, so that a proxy may put the page under a prefix.

/**
 * @typedef {{ input_tokens: number, output_tokens: number, cost_nanos?: number }} Usage
 * @typedef {{ id: string, command: string, since: string }} Job
 * @typedef {{ lane: string, status: string, waiting: number, unknown: number, seq: number, updated_at: string,
 *   usage: Usage, deferred?: number, jobs?: Job[], last_status?: string, calls_failed?: number,
 *   calls_not_run?: number }} Lane
 * @typedef {{ number: number, text: string, then: string, error?: string }} Rule
 * @typedef {{ lane: string, call: string, tool: string, args: unknown, since: string,
 *   needs: "approval" | "resolution", outcome?: string, reason?: string, repeats?: string, text?: string,
 *   memos?: object, attempt?: number, asked?: number, rule?: Rule, deadline?: string }} Question
 * @typedef {{ lane: string, seq: number, why: string | null, runs: number, agent_runs: number,
 *   calls: { call: string, tool: string, args: unknown, then: string }[], more_calls: number }} HeldLane
 * @typedef {{ calls: Question[], held: HeldLane[], total: number, may_decide: boolean }} Queue
 * @typedef {{ verdict: string, by: string, at: string, note?: string, args?: unknown }} Decision
 * @typedef {{ call: string, tool: string, args: unknown, state: string, outcome: string | null, text: string,
 *   attempts: number, decisions?: Decision[], [field: string]: any }} Call As in a run's result.
 * @typedef {{ seq: number, at: string, type: string, [field: string]: any }} LaneEvent
 * @typedef {{ run: string, status: string, was_resumed: boolean, calls: number, failed: number,
 *   not_run: number, unknown: number }} Batch
 * @typedef {{ seq: number, at: string, type: "call", batch: Batch, depth: number, call: Call,
 *   events: LaneEvent[], is_abridged: boolean }} CallEntry
 * @typedef {{ seq: number, at: string, type: string, [field: string]: any }} Entry
 * @typedef {{ run: string, first_seq: number, agent: string | null, prompt: string | null,
 *   has_started: boolean, is_stopping: boolean, is_cut_short: boolean }} Run
 * @typedef {{ summary: Lane, unfinished: Run[], context_from: number | null,
 *   pruned: { events: number, runs: number, until: string } | null, event: LaneEvent | null, entries: Entry[],
 *   start: string | null, has_earlier: boolean, later: string | null, chosen: CallEntry | null }} Timeline
 */

const TOKEN = "relane-token";
const ANSWER_MS = 30_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value.trim()),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** The daemon said no. Any other error means that it did not answer. */
export class Problem extends Error {
  /** @param {{ status: number, detail: string }} body */
  constructor({ status, detail }) {
    super(detail);
    this.status = status;
  }
}

/**
 * Keeps integers beyond 53 bits as they were written, since a person approves what is shown.
 * @param {string} text
 */
export function parse(text) {
  const raw = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON).rawJSON;
  return JSON.parse(text, (_, value, /** @type {{ source?: string }} */ { source } = {}) =>
    raw && source && Number.isInteger(value) && !Number.isSafeInteger(value) ? raw(source) : value,
  );
}

/**
 * @param {string} path
 * @param {{ method?: string, body?: string, headers?: Record<string, string> }} options
 */
async function send(path, options) {
  const secret = token.get() ?? "";
  // `fetch` would refuse it with the same error as for a daemon that is down.
  if (/[^ -~]/.test(secret)) throw new Problem({ status: 401, detail: "that is not a token" });
  const headers = { ...options.headers, Authorization: `Bearer ${secret}` };
  const response = await fetch(path, { signal: AbortSignal.timeout(ANSWER_MS), ...options, headers });
  if (response.ok) return parse(await response.text());
  throw new Problem(await response.json());
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | null | undefined>} fields Those without a value are left out.
 */
export function withQuery(path, fields) {
  const given = Object.entries(fields).filter(([, value]) => (value ?? "") !== "");
  return `${path}?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`;
}

/**
 * @param {string} path
 * @param {Parameters<typeof withQuery>[1]} fields
 */
export const get = (path, fields = {}) => send(withQuery(path, fields), {});

/**
 * @param {string} path
 * @param {object} body
 * @param {Record<string, string>} headers
 */
export const post = (path, body, headers = {}) =>
  send(path, { method: "POST", body: JSON.stringify(body), headers });

/** @param {string} lane */
export const lanePath = (lane) => `page/api/lanes/~${encodeURIComponent(lane)}`;

/**
 * It names the lane, since a copied lane has its original's calls.
 * @param {string} lane
 * @param {string} call
 * @param {string} action
 */
export const callPath = (lane, call, action) => withQuery(`v1/calls/${call}/${action}`, { lane });
