// Each run's calls as bars along its own stretch of time.

import { address, badge, h, paged, quiet, tone } from "./dom.js";
import { clock, describe, duration, json, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").LaneEvent} LaneEvent
 * @typedef {import("./fold.js").Call} Call
 * @typedef {import("./fold.js").Run} Run
 * @typedef {{ run: Run, call?: Call, depth: number }} Row
 */

/** @type {Record<string, string>} The bar that an event begins. An empty name only ends the one before. */
const BARS = {
  approval_requested: "wait",
  call_held: "wait",
  call_deferred: "wait",
  call_waiting: "wait",
  retry_scheduled: "wait",
  attach_started: "attempt",
  call_started: "attempt",
  probe_started: "probe",
  sample_started: "model",
  call_decided: "",
  call_interrupted: "",
  probe_answered: "",
  call_finished: "",
  response_stored: "",
  sample_discarded: "",
};

/**
 * Where each event lies, in percent. A pause counts by its logarithm, or a night's downtime would hide the rest.
 * @param {Run} run
 */
function axis({ events }) {
  let [total, before] = [0, Date.parse(events[0].at)];
  const offsets = events.map((event) => {
    const at = Date.parse(event.at);
    total += 0.1 + Math.log1p(Math.max(at - before, 0) / 20);
    before = at;
    return total;
  });
  // What is still going on needs room after the last event.
  const length = events.some(({ type }) => type === "run_ended") ? total : total * 1.12;
  return new Map(events.map(({ seq }, index) => [seq, (offsets[index] / length) * 100]));
}

/** @param {LaneEvent} event */
function markOf({ type, attempt, reason, why }) {
  if (type === "call_interrupted") return { sign: "×", word: spaced(reason), tone: "bad" };
  if (type === "sample_discarded") return { sign: "×", word: `model: ${why}`, tone: "bad" };
  if (type === "attach_started") return { sign: "→", word: "attached", tone: "busy" };
  if (type === "probe_started") return { sign: "?", word: "probed", tone: "probed" };
  if (type === "call_started" && attempt > 1) return { sign: "↻", word: "replayed", tone: "busy" };
  return undefined;
}

/**
 * @param {LaneEvent[]} events
 * @param {Map<number, number>} places
 * @param {string} status
 */
function track(events, places, status) {
  const edges = events.filter(({ type }) => type in BARS);
  const bars = edges.map((event, index) => {
    const next = edges.at(index + 1);
    const [from, to] = [places.get(event.seq) ?? 0, places.get(next?.seq ?? 0) ?? 100];
    const ending = next?.type === "call_interrupted" ? "cut" : tone(spaced(next?.outcome ?? status));
    const style = `left: ${from}%; width: ${to - from}%`;
    return (
      BARS[event.type] &&
      h("span", { class: `bar ${BARS[event.type]} ${ending}`, style, title: describe(event) })
    );
  });
  const marks = edges.map((event, index) => {
    const mark = markOf(event);
    // A replay or a probe follows its interruption at once, so their marks would cover each other.
    const side =
      index > 0 && edges[index - 1].type === "probe_answered"
        ? "further"
        : mark?.tone === "bad"
          ? "before"
          : "";
    const style = `left: ${places.get(event.seq)}%`;
    return (
      mark && h("span", { class: `mark ${mark.tone} ${side}`, style, title: describe(event) }, mark.sign)
    );
  });
  return h("span", { class: "track", "aria-hidden": "true" }, ...bars, ...marks);
}

/**
 * The marks in words. An interruption is stored when it is found, so only an unbroken call has a duration.
 * @param {Call} call
 */
function summary({ events, end }) {
  const words = new Set(events.flatMap((event) => markOf(event)?.word ?? []));
  if (words.size > 0) return [...words].join(", ");
  const start = events.find(({ type }) => type === "call_started");
  return start && end ? duration(Date.parse(end.at) - Date.parse(start.at)) : spaced(end?.reason ?? "");
}

/**
 * @param {Call[]} calls
 * @param {number} depth
 * @returns {Row[]}
 */
function rowsOf(calls, depth) {
  return calls.flatMap((call) => [{ run: call.run, call, depth }, ...rowsOf(call.nested, depth + 1)]);
}

/**
 * No event says that a run waits. A parent stays running while its nested calls wait, so it does not count.
 * @param {Run} run
 */
function statusOf({ status, calls }) {
  const open = rowsOf(calls, 0).flatMap(({ call }) =>
    call && call.nested.every(({ end }) => end) ? call.status : [],
  );
  const has = (/** @type {string[]} */ ...names) => open.some((name) => names.includes(name));
  const waits =
    has("held", "needs approval", "waiting", "deferred") && !has("running", "probing", "interrupted");
  return status === "running" && waits ? "waiting" : status;
}

/**
 * @param {string} lane
 * @param {Call} call
 */
export function subagentLink(lane, { tool, id, events }) {
  const started = tool === "agent" && events.some(({ type }) => type === "call_started");
  return (
    started && h("a", { class: "subagent", href: address(`${lane}/~${id}`) }, "Open the subagent's lane")
  );
}

/**
 * @param {import("./fold.js").State} state
 * @param {string} lane
 * @param {string} selected
 */
export function waterfall({ runs }, lane, selected) {
  // A run of which only the end is loaded has its calls under another heading.
  const whole = [...runs.values()].filter(
    (run) => run.calls.length > 0 || run.events[0].type === "run_submitted",
  );
  /** @type {Row[]} */
  const rows = whole.flatMap((run) => [{ run, depth: 0 }, ...rowsOf(run.calls, 0)]);
  if (rows.length === 0) return [quiet("There are no calls here.")];
  const axes = new Map(whole.map((run) => [run, axis(run)]));

  const row = (/** @type {Row} */ { run, call, depth }) => {
    const places = axes.get(run) ?? new Map();
    if (!call) {
      const own = run.events.filter((event) => event.run);
      const title = h(
        "span",
        { class: "name" },
        h("strong", {}, run.title),
        h("small", {}, clock(run.events[0].at)),
      );
      const restarted = own.some((event) => event.type === "batch_resumed" || event.why === "crash");
      const note = h("small", {}, restarted && "restarted");
      const cells = [title, track(own, places, ""), note, badge(statusOf(run))];
      return h(
        "li",
        { "data-key": `run ${run.id}`, class: "run" },
        h("div", { class: "row", title: run.id }, ...cells),
      );
    }
    const args = json(call.args, 0).slice(0, 80);
    return h(
      "li",
      { "data-key": call.id, style: `--depth: ${depth}` },
      h(
        "a",
        { class: "row", href: address(lane, call.id), "aria-current": call.id === selected && "true" },
        h("span", { class: "name" }, depth > 0 && "└ ", call.tool, h("small", {}, args !== "{}" && args)),
        track(call.events, places, call.status),
        h("small", {}, summary(call)),
        badge(call.status),
      ),
      subagentLink(lane, call),
    );
  };
  return paged("calls", rows, row);
}
