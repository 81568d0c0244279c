// The words and colours for where a call, a batch or a lane stands.

import { h } from "./dom.js";
import { count, jobEnding, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").Lane} Lane
 * @typedef {"good" | "busy" | "warn" | "bad" | "quiet"} Tone
 * @typedef {{ text: string, tone: Tone }} Status
 */

/** @type {Record<string, Tone>} Any other status is a warning, so that a new one never looks calm. */
const TONES = {
  ok: "good",
  completed: "good",
  running: "busy",
  idle: "quiet",
  planned: "quiet",
  queued: "quiet",
  stopped: "quiet",
  error: "bad",
  failed: "bad",
  damaged: "bad",
};

/**
 * @param {string} name
 * @returns {Status}
 */
export const plain = (name) => ({ text: spaced(name), tone: TONES[name] ?? "warn" });

/** @param {Status} status */
export const badge = ({ text, tone }) => h("span", { class: `badge ${tone}` }, text);

/**
 * Whether no process carries the lane's work on, whatever its last events say.
 * @param {Lane | undefined} lane
 */
const isHalted = (lane) => ["held", "interrupted", "paused"].includes(lane?.status ?? "");

/**
 * @param {import("./api.js").Call} call
 * @param {Lane} [lane] Given if the call is shown as it is now.
 * @returns {Status}
 */
export function callStatus(call, lane) {
  const verdict = call.decisions?.findLast((it) => ["succeeded", "failed"].includes(it.verdict))?.verdict;
  if (call.outcome === "unknown" && verdict)
    return { text: `resolved as ${verdict}`, tone: verdict === "failed" ? "bad" : "good" };
  if (call.outcome && call.background) {
    if (!call.job_ending) return { text: "job running", tone: "busy" };
    return { text: `job ${jobEnding(call.job_ending)}`, tone: call.job_ending.code === 0 ? "good" : "bad" };
  }
  if (call.outcome) return plain(call.outcome);
  if (call.needs) return plain(call.needs === "approval" ? "needs approval" : "held");
  if (call.waits_for)
    return plain(call.waits_for.on === "retry" ? "waits to retry" : `waits for its ${call.waits_for.on}`);
  if (call.deferred || call.subagent_waits) return plain(call.deferred ? "deferred" : "waiting");
  if (call.state === "planned") return plain("planned");
  return plain(call.reason || (isHalted(lane) && !call.detached) ? "interrupted" : "running");
}

/**
 * @param {import("./api.js").Batch} batch
 * @param {Lane} [lane]
 * @returns {Status[]}
 */
export function batchStatuses({ status, failed, not_run, unknown }, lane) {
  const isOpen = ["queued", "running", "waiting"].includes(status);
  const own = plain(lane && isOpen && isHalted(lane) ? lane.status : status);
  const troubles = troublesOf(failed, not_run, unknown);
  return [troubles.length > 0 && own.tone === "good" ? { ...own, tone: "quiet" } : own, ...troubles];
}

/**
 * @param {Lane} lane
 * @returns {Status[]}
 */
export function laneStatuses({ status, last_status = "", calls_failed, calls_not_run, unknown, ...lane }) {
  const ending = ["failed", "bounded", "cancelled"].includes(last_status) ? [plain(last_status)] : [];
  /** @type {Status[]} */
  const others = [
    ...ending.map((it) => ({ ...it, text: `last run ${it.text}` })),
    ...troublesOf(calls_failed, calls_not_run, unknown),
  ];
  if (lane.deferred) others.push({ text: `${lane.deferred} deferred`, tone: "busy" });
  if (lane.jobs) others.push({ text: count(lane.jobs.length, "job"), tone: "busy" });
  return [plain(status), ...others];
}

/** @returns {Status[]} */
function troublesOf(failed = 0, notRun = 0, unknown = 0) {
  /** @type {[number, string, Tone][]} */
  const counts = [
    [failed, "failed", "bad"],
    [notRun, "not run", "warn"],
    [unknown, "unknown", "warn"],
  ];
  return counts
    .filter(([number]) => number > 0)
    .map(([number, what, tone]) => ({ text: `${number} ${what}`, tone }));
}
