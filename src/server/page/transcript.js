// The messages and results, in the order in which they entered the conversation.

import { address, h, quiet } from "./dom.js";
import { badge, callStatus, plain } from "./status.js";
import { block } from "./text.js";
import { withPaging } from "./waterfall.js";
import { clock, spaced, spent } from "./words.js";

/** @typedef {import("./api.js").Entry} Entry */

/** @param {Entry} entry */
function compaction({ keep_from, pruned_before, lead, seq }) {
  const go = (/** @type {number} */ event) =>
    h("button", { class: "link", "data-seq": `${Math.max(event - 1, 1)}` }, `event ${event}`);
  return h(
    "div",
    {},
    h(
      "p",
      {},
      "The conversation was compacted. The model no longer sees the messages and results from before ",
      go(keep_from),
      ...(pruned_before > keep_from
        ? [", nor the results and pictures from before ", go(pruned_before)]
        : []),
      lead ? ". In their place it reads:" : ".",
    ),
    lead && block(`lead ${seq}`, lead),
  );
}

/** @param {Entry} entry */
function ending({ ending: { status, message, bound }, usage }) {
  const why = message ?? (bound && `its bound on ${spaced(bound)}`);
  const cost = spent(usage);
  return h("p", {}, `The run ended: ${status}${why ? ` (${why})` : ""}.${cost && ` It spent ${cost}.`}`);
}

/**
 * Who speaks, what they say, and a badge.
 * @param {Entry} entry
 * @param {string} lane
 * @param {import("./api.js").Lane | undefined} present
 * @returns {import("./dom.js").Child[]}
 */
function partsOf(entry, lane, present) {
  const { type, seq, call, text } = entry;
  const who = (/** @type {string} */ name) => h("strong", {}, name);
  switch (type) {
    case "call": {
      const output = call.text ? block(`result ${call.call}`, call.text) : quiet("It gave no text.");
      const whole =
        entry.is_abridged && h("a", { href: address(lane, call.call) }, "Shortened. Read it whole");
      const link = h("a", { href: address(lane, call.call) }, call.tool);
      return [link, h("div", {}, output, whole), badge(callStatus(call, present))];
    }
    case "message":
      return [who(spaced(entry.source)), block(`entry ${seq}`, text)];
    case "response":
      return [
        who("model"),
        block(`entry ${seq}`, text),
        entry.is_partial && badge({ text: "partial", tone: "busy" }),
      ];
    case "compacted":
      return [who("relane"), compaction(entry)];
    case "ended":
      return [
        who("relane"),
        ending(entry),
        entry.ending.status !== "completed" && badge(plain(entry.ending.status)),
      ];
    default:
      return [who("relane"), h("p", {}, text)];
  }
}

/**
 * @param {import("./api.js").Timeline} timeline
 * @param {import("./api.js").Lane | undefined} present
 */
export function transcript(timeline, present) {
  const item = (/** @type {Entry} */ entry) => {
    const [who, ...rest] = partsOf(entry, timeline.summary.lane, present);
    const kind = { call: "result", message: "message", response: "message" }[entry.type] ?? "aside";
    const isDropped = present && kind !== "aside" && entry.seq < (timeline.context_from ?? 0);
    return h(
      "li",
      { "data-key": `${entry.seq} ${entry.call?.call}`, class: kind },
      h(
        "div",
        { class: "who" },
        who,
        h("small", {}, clock(entry.at)),
        isDropped && h("small", {}, "not in context"),
      ),
      ...rest,
    );
  };
  // A nested result goes to its parent, and one that waits for an earlier one has not entered yet.
  const said = timeline.entries.filter(
    ({ call, depth }) => !call || (depth === 0 && call.state === "completed"),
  );
  return withPaging(timeline, said.map(item), "Nothing here has entered it.");
}
