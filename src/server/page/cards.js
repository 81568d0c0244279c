// What a card of the queue says, and which answers it offers.

import { abilities, actionButton, controls, textField } from "./actions.js";
import { callPath, lanePath, withQuery } from "./api.js";
import { address, h, quiet } from "./dom.js";
import { badge, plain } from "./status.js";
import { argumentList, block, gist, lastLines, marked, unfolded } from "./text.js";
import { clock, count, decided, ruling, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").Question} Question
 * @typedef {import("./api.js").HeldLane} HeldLane
 */

/** @type {Record<string, string>} */
const ON_RELEASE = {
  start: "starts",
  replay: "runs again",
  probe: "is probed, and runs again if it has not happened",
  attach: "is looked for, and recovered if it is not found",
  ask: "waits for approval",
  wait: "goes on waiting",
  hold: "is held for a person",
  unknown: "ends as unknown",
  error: "ends as an error",
  resolved: "gets the result that it was given",
};

/** @param {Question} question */
function explain({ needs, outcome, reason = "", repeats, attempt, deadline }) {
  if (needs === "resolution") {
    const cut = `Cut short (${spaced(reason)})${attempt ? ` in attempt ${attempt}` : ""}`;
    const next = outcome ? "Its run did not wait." : "Its run waits for you.";
    return `${cut}, so it may have taken effect, or may still be under way. ${next}`;
  }
  const repeat = `It repeats ${repeats}, which may have taken effect. It could do so twice.`;
  return `${repeats ? repeat : "It has not started."}${deadline ? ` It is denied at ${clock(deadline)}.` : ""}`;
}

/** @param {Question} question */
const subject = ({ tool, call, lane }) => `${tool} call ${call} in ${lane}.`;

/**
 * Deny follows its reason, so that Tab and Enter lead there.
 * @param {Question} question
 */
function approvals(question) {
  const { lane, call, asked, args } = question;
  const approve = { path: callPath(lane, call, "approve"), body: { asked } };
  const editor = `edit ${lane} ${call} ${asked}`;
  if (unfolded.has(editor)) {
    return controls(
      "edit",
      h("textarea", { "aria-label": "Arguments, as JSON", rows: "6" }, JSON.stringify(args, null, 2)),
      actionButton("Approve the edit", {
        ...approve,
        field: "args",
        done: `Edited and approved, unless a rule or a guard stops it: ${subject(question)}`,
      }),
      h("button", { "data-fold": editor }, "Discard the edit"),
    );
  }
  const deny = { path: callPath(lane, call, "deny"), field: "reason", done: `Denied: ${subject(question)}` };
  return controls(
    "answer",
    actionButton("Approve", { ...approve, done: `Approved: ${subject(question)}` }),
    h("button", { "data-unfold": editor }, "Edit"),
    textField("Reason, if you deny it"),
    actionButton("Deny", deny),
  );
}

/** @param {Question} question */
function resolutions(question) {
  const { lane, call, tool, attempt, outcome } = question;
  const resolve = (/** @type {string} */ label, /** @type {string} */ verdict) =>
    actionButton(label, {
      path: callPath(lane, call, "resolve"),
      body: { as: verdict, attempt },
      field: verdict === "retry" ? undefined : "output",
      done: `${decided(verdict)}: ${subject(question)}`,
    });
  const probe = { path: callPath(lane, call, "probe"), done: `by its probe: ${subject(question)}` };
  return controls(
    "answer",
    textField("Output (optional)"),
    resolve("It succeeded", "succeeded"),
    resolve("It failed", "failed"),
    !outcome && resolve("Run it again", "retry"),
    abilities.probed.has(tool) && actionButton("Ask the probe", probe),
  );
}

/** @param {Question} question */
export function callCard(question) {
  const { lane, call, tool, args, needs, outcome, since, text, memos, rule, repeats } = question;
  const status = needs === "approval" ? "needs approval" : (outcome ?? "held");
  return [
    h(
      "div",
      { class: "line" },
      badge(plain(status)),
      h("a", { href: address(lane, call) }, h("strong", {}, ...marked(tool)), " in ", ...marked(lane)),
      quiet(`since ${clock(since)}`),
    ),
    h("p", { class: repeats && "warn" }, explain(question)),
    rule?.then === "ask" && quiet(ruling(rule)),
    argumentList(`asked ${call}`, args),
    text && h("div", {}, h("h4", {}, "Last output"), lastLines(`checkpoint ${call}`, text)),
    memos && h("div", {}, h("h4", {}, "Memos"), block(`kept ${call}`, JSON.stringify(memos, null, 2))),
    needs === "approval" ? approvals(question) : resolutions(question),
  ];
}

/** @param {HeldLane} held */
export function heldCard({ lane, seq, why, runs, agent_runs, calls, more_calls }) {
  const release = { path: `${lanePath(lane)}/release`, done: `Released: lane ${lane}.` };
  const cancel = withQuery(`${lanePath(lane)}/cancel`, { all: true, through: seq });
  const line = (/** @type {HeldLane["calls"][0]} */ { tool, args, then }) =>
    h("li", {}, h("strong", {}, tool), " ", h("code", {}, ...gist(args)), ` ${ON_RELEASE[then] ?? then}.`);
  return [
    h(
      "div",
      { class: "line" },
      badge(plain("held")),
      h("a", { href: address(lane) }, "Lane ", ...marked(lane)),
    ),
    h("p", {}, `It is held, since ${why ?? "it is a copy"}.`),
    h(
      "p",
      { class: "warn" },
      "Its work may have run elsewhere since. If so, a release does it a second time.",
    ),
    h("p", {}, runs > 0 ? `A release goes on with ${count(runs, "run")}:` : "It has no unfinished run."),
    h(
      "ul",
      { class: "plan" },
      ...calls.map(line),
      more_calls > 0 && h("li", {}, `And ${count(more_calls, "more call")}, which the lane shows.`),
      agent_runs > 0 && h("li", {}, "The model is asked, and may make new calls."),
    ),
    controls(
      "answer",
      runs > 0 &&
        actionButton("Cancel its work", { path: cancel, done: `Cancelled: the work of lane ${lane}.` }),
      actionButton("Release", release),
    ),
  ];
}
