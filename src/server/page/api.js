// The daemon's HTTP API. Paths are relative, so that a proxy may put the page under a prefix.

/**
 * @typedef {{ lane: string, status: string, waiting: number, unknown: number, seq: number,
 *   updated_at: string, jobs?: Job[] }} Lane
 * @typedef {{ id: string, command: string, since: string }} Job
 * @typedef {{ lane: string, call: string, tool: string, args: unknown, since: string,
 *   needs: "approval" | "resolution" | "unknown", reason?: string, repeats?: string, text?: string,
 *   memos?: object, attempt?: number }} Question A call that a person can decide.
 * @typedef {{ call: string, tool: string, args: unknown, outcome: string | null, reason?: string,
 *   text: string, finished_at: string, memos?: object, decisions?: { verdict: string }[],
 *   attempts: number, nested?: CallReport[] }} CallReport
 * @typedef {{ seq: number, at: string, type: string, [field: string]: any }} LaneEvent
 */

const TOKEN = "relane-token";
const ANSWER_MS = 30_000;
/** The daemon sends a comment every 15 s, so a stream that is silent for this long is dead. */
const SILENCE_MS = 45_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value.trim()),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** The daemon said no. Any other error means that it did not answer. */
export class Problem extends Error {
  /** @param {{ status: number, detail: string, first?: number }} body */
  constructor({ status, detail, first }) {
    super(detail);
    this.status = status;
    this.first = first;
  }
}

/**
 * Keeps integers beyond 53 bits as they were written, since a person approves what is shown.
 * @param {string} text
 */
function parse(text) {
  const raw = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON).rawJSON;
  return JSON.parse(text, (_, value, /** @type {{ source?: string }} */ { source } = {}) =>
    raw && source && Number.isInteger(value) && !Number.isSafeInteger(value) ? raw(source) : value,
  );
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const secret = token.get() ?? "";
  // `fetch` would refuse it with the same error as for a daemon that is down.
  if (/[^ -~]/.test(secret)) throw new Problem({ status: 401, detail: "that is not a token" });
  const headers = { Authorization: `Bearer ${secret}` };
  const response = await fetch(path, { signal: AbortSignal.timeout(ANSWER_MS), ...options, headers });
  if (response.ok) return response;
  throw new Problem(await response.json());
}

/** @param {string} path */
export async function get(path) {
  return parse(await (await send(path, {})).text());
}

/**
 * @param {string} path
 * @param {object} body
 */
export async function post(path, body) {
  await send(path, { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} lane */
export function lanePath(lane) {
  return `v1/lanes/${encodeURIComponent(lane)}`;
}

/**
 * A lane's events, as many at a time as have come. `EventSource` cannot send a token.
 * @param {string} lane
 * @param {number} after
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<LaneEvent[]>}
 */
export async function* events(lane, after, signal) {
  const hangUp = new AbortController();
  const watch = () => setTimeout(() => hangUp.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const options = { signal: AbortSignal.any([signal, hangUp.signal]) };
    const { body } = await send(`${lanePath(lane)}/events?after=${after}`, options);
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    while (reader) {
      const { value, done } = await reader.read();
      if (done) return;
      clearTimeout(watchdog);
      watchdog = watch();
      const lines = (rest + value).split("\n");
      rest = lines.pop() ?? "";
      const found = lines.filter((line) => line.startsWith("data:")).map((line) => parse(line.slice(5)));
      yield found.filter((data) => data.seq);
      const problem = found.find((data) => !data.seq);
      if (problem) throw new Problem(problem);
    }
  } finally {
    clearTimeout(watchdog);
    hangUp.abort();
  }
}

/**
 * @param {CallReport[]} calls
 * @returns {CallReport[]}
 */
export function withNested(calls) {
  return calls.flatMap((call) => [call, ...withNested(call.nested ?? [])]);
}
