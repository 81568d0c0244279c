// All that is known of one call, and what a person can do about it beyond the queue.

import { actionButton, controls, textField } from "./actions.js";
import { callPath } from "./api.js";
import { address, h, quiet } from "./dom.js";
import { badge, callStatus } from "./status.js";
import { argumentList, block, lastLines, marked } from "./text.js";
import { subagentLink } from "./waterfall.js";
import { clock, count, decided, describe, ruling, spent } from "./words.js";

/** @typedef {import("./api.js").Call} Call */

/** @param {Call} call */
function facts({
  rule,
  holder,
  outcome,
  detached,
  deferred,
  deadline,
  waits_for,
  usage,
  key_freed,
  ...call
}) {
  const decision = (/** @type {import("./api.js").Decision} */ { verdict, by, at, note }) =>
    `${decided(verdict)} by ${by} at ${clock(at)}${note ? `: ${note}` : ""}`;
  const holderLink = holder && h("a", { href: `#call=${holder}` }, `call ${holder}`);
  return [
    holder && quiet(outcome === "ok" ? "Answered from " : "Refused for ", holderLink, ", which has its key."),
    ...[
      rule && ruling(rule),
      detached && "Detached, so it outlives relane.",
      deferred && `Waits for its result${deadline ? ` until ${clock(deadline)}` : ""}.`,
      waits_for?.why && `It waits, because of this: ${waits_for.why}`,
      usage && `Spent ${spent(usage)}.`,
      ...(call.decisions ?? []).map(decision),
      key_freed && `Its key was freed by ${key_freed.by} at ${clock(key_freed.at)}: ${key_freed.reason}`,
    ].map((fact) => fact && quiet(fact)),
  ];
}

/**
 * @param {string} lane
 * @param {Call} call
 */
function actions(lane, { call, tool, deferred, claimed_key, key_freed, outcome, decisions = [] }) {
  const complete = (/** @type {string} */ label, /** @type {string} */ field) =>
    actionButton(label, {
      path: callPath(lane, call, "complete"),
      body: { [field]: "" },
      field,
      done: `Completed: ${tool} call ${call}.`,
    });
  const hasFailed = decisions.some(({ verdict }) => verdict === "failed");
  const holdsKey = claimed_key && !key_freed && !hasFailed && (outcome === "ok" || outcome === "unknown");
  const free = { path: `v1/calls/${call}/free-key`, body: { reason: "" }, field: "reason" };
  return [
    deferred &&
      controls(
        `complete ${call}`,
        textField("Its result"),
        complete("Complete", "output"),
        complete("Fail", "error"),
      ),
    holdsKey &&
      controls(
        `free ${call}`,
        textField("Reason to free its key"),
        actionButton("Free its key", { ...free, done: `Freed: the next call with the key of ${call} runs.` }),
      ),
  ];
}

/** @param {import("./api.js").LaneEvent} event */
function step(event) {
  const go = { class: "link", "data-seq": `${event.seq}`, title: `Go to event ${event.seq}` };
  return h(
    "li",
    { "data-key": `${event.seq}` },
    h("button", go, clock(event.at)),
    h("span", {}, describe(event)),
  );
}

/**
 * @param {string} lane
 * @param {import("./api.js").CallEntry | undefined} entry
 * @param {import("./api.js").Lane | undefined} present The lane, unless the past is shown.
 * @param {string} whyNone
 */
export function details(lane, entry, present, whyNone) {
  if (!entry) return [h("h3", {}, "Call"), quiet(whyNone)];
  const { call, events } = entry;
  const { call: id, outcome, attempts, text } = call;
  const part = (/** @type {string} */ title, /** @type {import("./dom.js").Child} */ content) =>
    content && h("div", { "data-key": title }, h("h4", {}, title), content);
  const json = (/** @type {string} */ title, /** @type {unknown} */ value) =>
    part(title, value !== undefined && block(`${title} ${id}`, JSON.stringify(value, null, 2)));
  const pictures = (call.attachments ?? []).map(
    (/** @type {{ media_type: string }} */ it) => `[${it.media_type}]`,
  );
  const output = [text, ...pictures].filter(Boolean).join("\n");
  return [
    h("div", { class: "line" }, h("h3", {}, ...marked(call.tool)), badge(callStatus(call, present))),
    quiet(h("code", {}, id), attempts > 0 && `, ${count(attempts, "attempt")}`),
    h("div", { "data-key": "facts" }, ...facts(call), subagentLink(lane, call)),
    present && call.needs && h("a", { href: address(lane, id), "data-card": id }, "Go to its card"),
    ...(present ? actions(lane, call) : []),
    part("Arguments", argumentList(`args ${id}`, call.args)),
    call.issued_args && part("Arguments before the edit", argumentList(`issued ${id}`, call.issued_args)),
    outcome
      ? part(
          call.settled_by ? `Output, from a ${call.settled_by}` : "Output",
          output && block(`output ${id}`, output),
        )
      : part("Last output", text && lastLines(`last ${id}`, text)),
    json("Structured output", call.details),
    json("Memos", call.memos),
    !outcome && !present && attempts > 0 && quiet("Checkpoints and memos are kept only for the present."),
    part("History", events.length > 0 && h("ol", { class: "history" }, ...events.map(step))),
  ];
}
