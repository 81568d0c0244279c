// Each batch's calls as bars along its own stretch of time.

import { address, h, quiet } from "./dom.js";
import { badge, batchStatuses, callStatus } from "./status.js";
import { gist, marked } from "./text.js";
import { clock, count, describe, duration, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").LaneEvent} LaneEvent
 * @typedef {import("./api.js").CallEntry} CallEntry
 * @typedef {import("./api.js").Timeline} Timeline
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
  call_decided: "",
  call_interrupted: "",
  probe_answered: "",
  call_finished: "",
};

/**
 * Where each event lies, in percent. A pause counts by its logarithm, or a night's downtime would hide the rest.
 * @param {CallEntry[]} rows
 */
function axis(rows) {
  const events = rows.flatMap((row) => row.events).sort((a, b) => a.seq - b.seq);
  let [total, before] = [0, Date.parse(events[0]?.at)];
  const offsets = events.map((event) => {
    const at = Date.parse(event.at);
    total += 0.1 + Math.log1p(Math.max(at - before, 0) / 20);
    before = at;
    return total;
  });
  // What is still going on needs room after the last event.
  const length = rows.every(({ call }) => call.outcome) ? total : total * 1.12;
  return new Map(events.map(({ seq }, index) => [seq, (offsets[index] / length) * 100]));
}

/** @param {LaneEvent} event */
function markOf({ type, attempt, reason }) {
  if (type === "call_interrupted") return { sign: "×", word: spaced(reason), tone: "bad" };
  if (type === "attach_started") return { sign: "→", word: "attached", tone: "busy" };
  if (type === "probe_started") return { sign: "?", word: "probed", tone: "probed" };
  if (type === "call_started" && attempt > 1) return { sign: "↻", word: "replayed", tone: "busy" };
  return undefined;
}

/**
 * @param {LaneEvent[]} events
 * @param {Map<number, number>} places
 * @param {string} tone
 */
function track(events, places, tone) {
  const edges = events.filter(({ type }) => type in BARS);
  const bars = edges.map((event, index) => {
    const next = edges.at(index + 1);
    const [from, to] = [places.get(event.seq) ?? 0, places.get(next?.seq ?? 0) ?? 100];
    const ending = next?.type === "call_interrupted" ? "cut" : tone;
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
 * @param {CallEntry} entry
 */
function summary({ events, call }) {
  const words = new Set(events.flatMap((event) => markOf(event)?.word ?? []));
  if (call.issued_args) words.add("edited");
  if (call.detached) words.add("detached");
  if (call.holder && call.outcome === "ok") words.add("from another call");
  if (words.size > 0) return [...words].join(", ");
  const { started_at, finished_at, reason } = call;
  return started_at && finished_at
    ? duration(Date.parse(finished_at) - Date.parse(started_at))
    : spaced(reason ?? "");
}

/**
 * @param {string} lane
 * @param {import("./api.js").Call} call
 */
export const subagentLink = (lane, { tool, call, attempts }) =>
  tool === "agent" &&
  attempts > 0 &&
  h("a", { class: "subagent", href: address(`${lane}/~${call}`) }, "Open the subagent's lane");

/**
 * A stretch of a list, with the ways to the stretches beside it.
 * @param {Timeline} timeline
 * @param {HTMLElement[]} items
 * @param {string} ifNone
 */
export function withPaging({ has_earlier, later, pruned }, items, ifNone) {
  const go = (/** @type {string} */ to, /** @type {string} */ label) =>
    h("button", { "data-go": to, "data-key": to }, label);
  const gone =
    pruned &&
    `Pruned: the first ${count(pruned.events, "event")}, with ${count(pruned.runs, "ended run")}, ` +
      `up to ${clock(pruned.until)}. Their calls and results are gone.`;
  return [
    has_earlier ? go("earlier", "Earlier rows") : gone && h("p", { class: "warn" }, gone),
    items.length > 0 ? h("ol", { "data-key": "rows" }, ...items) : quiet(ifNone),
    later && go("later", "Later rows"),
  ];
}

/**
 * @param {CallEntry} first
 * @param {import("./api.js").Lane | undefined} present
 */
function batchRow({ seq, at, batch }, present) {
  return h(
    "li",
    { "data-key": `batch ${seq}`, class: "run line", title: `Run ${batch.run}` },
    h("strong", {}, `Batch of ${count(batch.calls, "call")}`),
    h("small", {}, clock(at), batch.was_resumed && ", restarted"),
    ...batchStatuses(batch, present).map(badge),
  );
}

/**
 * @param {Timeline} timeline
 * @param {import("./api.js").Lane | undefined} present The lane, unless the past is shown.
 * @param {string} chosen
 */
export function waterfall(timeline, present, chosen) {
  const { lane } = timeline.summary;
  const calls = /** @type {CallEntry[]} */ (timeline.entries.filter(({ type }) => type === "call"));
  const rows = [...new Set(calls.map(({ seq }) => seq))].flatMap((seq) => {
    const batch = calls.filter((entry) => entry.seq === seq);
    const places = axis(batch);
    const row = (/** @type {CallEntry} */ entry) => {
      const { call, depth, events } = entry;
      const status = callStatus(call, present);
      const name = [depth > 0 && "└ ", ...marked(call.tool), " ", h("small", {}, ...gist(call.args))];
      return h(
        "li",
        { "data-key": call.call, style: `--depth: ${depth}` },
        h(
          "a",
          { class: "row", href: address(lane, call.call), "aria-current": call.call === chosen && "true" },
          h("span", { class: "name" }, ...name),
          track(events, places, status.tone),
          h("small", {}, summary(entry)),
          badge(status),
        ),
        subagentLink(lane, call),
      );
    };
    return [batchRow(batch[0], present), ...batch.map(row)];
  });
  return withPaging(timeline, rows, "There are no calls here.");
}
