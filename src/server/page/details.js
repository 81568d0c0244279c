// All that is known of one call.

import { badge, block, h, quiet } from "./dom.js";
import { subagentLink } from "./waterfall.js";
import { clock, count, describe, json, outputText } from "./words.js";

const HISTORY = 100;

/**
 * @param {string} lane
 * @param {string} id
 * @param {import("./fold.js").Call | undefined} call
 * @param {{ text?: string, memos?: object } | undefined} scratch What an unfinished call has stored by now.
 */
export function details(lane, id, call, scratch) {
  if (!call) {
    const hint = id
      ? "The call is not among the events up to the slider."
      : "Choose a call to see its details.";
    return [h("h3", {}, "Call"), quiet(hint)];
  }
  const { end, events } = call;
  const part = (/** @type {string} */ title, /** @type {string | undefined} */ text) =>
    text && h("div", { "data-key": title }, h("h4", {}, title), block(`${title} ${id}`, text));
  const attempts = events.findLast(({ type }) => type === "call_started")?.attempt ?? 0;
  const step = (/** @type {import("./api.js").LaneEvent} */ event) =>
    h(
      "li",
      { "data-key": `${event.seq}` },
      h(
        "button",
        { class: "link", "data-seq": `${event.seq}`, title: `Go to event ${event.seq}` },
        clock(event.at),
      ),
      h("span", {}, describe(event)),
    );
  return [
    h("div", { class: "line" }, h("h3", {}, call.tool), badge(call.status)),
    quiet(h("code", {}, id), attempts > 0 && `, ${count(attempts, "attempt")}`),
    end?.holder &&
      quiet(
        end.outcome === "ok" ? "Answered from call " : "Refused for call ",
        h("code", {}, end.holder),
        ", which has its key.",
      ),
    subagentLink(lane, call),
    part("Arguments", json(call.args)),
    end
      ? part(end.settled_by ? `Output, from a ${end.settled_by}` : "Output", outputText(end.output))
      : part("Checkpoint", scratch?.text),
    part("Structured output", json(end?.output.details)),
    part("Memos", json(end ? end.memos : scratch?.memos)),
    !end &&
      !scratch &&
      attempts > 0 &&
      quiet("Checkpoints and memos are not in the journal, so only the present has them."),
    h("h4", { "data-key": "history" }, "History"),
    events.length === 0 && quiet("It is planned, and has not started."),
    events.length > HISTORY &&
      quiet(`Move the slider back for ${count(events.length - HISTORY, "earlier step")}.`),
    h("ol", { class: "history", "data-key": "steps" }, ...events.slice(-HISTORY).map(step)),
  ];
}
