// What waits for a person, and the sending of their decisions.

import { Problem, lanePath, post } from "./api.js";
import { address, badge, block, h, quiet } from "./dom.js";
import { clock, count, decided, json, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").Question} Question
 * @typedef {import("./api.js").Lane} Lane
 */

const SHOWN = 12;
const RESOLUTIONS = { succeeded: "It succeeded", failed: "It failed" };
const OUTPUT = "Output (optional)";
const KINDS = {
  approval: {
    status: "needs approval",
    note: "Reason, if you deny it",
    verdicts: { approve: "Approve", deny: "Deny" },
  },
  resolution: { status: "held", note: OUTPUT, verdicts: { ...RESOLUTIONS, retry: "Run it again" } },
  unknown: { status: "unknown", note: OUTPUT, verdicts: RESOLUTIONS },
};

/** @param {Question} question */
function explain({ needs, reason = "", repeats, attempt }) {
  if (needs !== "approval") {
    const next = needs === "resolution" ? "Its run waits for you." : "Its run did not wait.";
    const cut = `Cut short (${spaced(reason)})${attempt ? ` in attempt ${attempt}` : ""}`;
    return `${cut}, so it may have taken effect, or may still be under way. ${next}`;
  }
  return repeats
    ? `It repeats ${repeats}, which may have taken effect. It could do so twice.`
    : "It has not started.";
}

/** @param {Question} question */
function card(question) {
  const { lane, call, tool, args, needs, since, text, memos, attempt = "" } = question;
  const { status, note, verdicts } = KINDS[needs];
  return h(
    "li",
    {
      class: "panel card",
      "data-key": `${lane} ${call} ${needs} ${attempt}`,
      "data-attempt": `${attempt}`,
      "data-call": call,
      "data-lane": lane,
      "data-subject": `${tool} in ${lane}`,
    },
    h(
      "div",
      { class: "line" },
      badge(status),
      h("a", { href: address(lane, call), id: `ask-${call}` }, h("strong", {}, tool), ` in ${lane}`),
      quiet(`since ${clock(since)}`),
    ),
    h("p", { class: question.repeats && "warn" }, explain(question)),
    block(`asked ${call}`, json(args, 0)),
    // An unknown's text is mostly a notice for the model.
    needs === "resolution" && text && block(`checkpoint ${call}`, `Last output: ${text}`),
    memos && block(`kept ${call}`, `Memos: ${json(memos, 0)}`),
    h(
      "div",
      { class: "line answers", role: "group", "aria-labelledby": `ask-${call}` },
      h("input", { "aria-label": note, placeholder: note }),
      ...Object.entries(verdicts).map(([verdict, label]) => h("button", { "data-verdict": verdict }, label)),
    ),
  );
}

/** @param {Lane} lane */
function heldCard({ lane }) {
  return h(
    "li",
    { class: "panel card", "data-key": `lane ${lane}`, "data-subject": lane },
    h("div", { class: "line" }, badge("held"), h("a", { href: address(lane) }, `The lane ${lane}`)),
    h(
      "p",
      {},
      "It is a copy, so its unfinished work may have run elsewhere since. Check that before you release it.",
    ),
    h("div", { class: "line answers" }, h("button", { "data-verdict": "release" }, "Release")),
  );
}

/**
 * The open lane's come first, and then the oldest, so that a new card seldom moves one that is being read.
 * @param {Question[]} questions
 * @param {Lane[]} lanes
 * @param {string} open
 */
export function queue(questions, lanes, open) {
  const isOpen = (/** @type {{ lane: string }} */ { lane }) => Number(lane === open);
  const held = lanes.filter(({ status }) => status === "held");
  const items = [...held, ...questions.toSorted((a, b) => Date.parse(a.since) - Date.parse(b.since))];
  items.sort((a, b) => isOpen(b) - isOpen(a));
  const remarks = lanes.flatMap(({ lane, status, unknown }) => {
    const remark = (/** @type {string} */ text) => [h("p", {}, h("a", { href: address(lane) }, lane), text)];
    if (status === "damaged") return remark(" is damaged: its records cannot be read.");
    // The open lane's unknowns have cards, once they are found.
    const hasCards = questions.some((question) => question.lane === lane && question.needs === "unknown");
    return unknown > 0 && !hasCards ? remark(` has ${count(unknown, "unknown outcome")} to resolve.`) : [];
  });
  return [
    h("ul", {}, ...items.slice(0, SHOWN).map((item) => ("call" in item ? card(item) : heldCard(item)))),
    items.length > SHOWN && quiet("More are waiting behind these."),
    ...remarks.slice(0, SHOWN),
    items.length + remarks.length === 0 && quiet("Nothing waits for a person."),
  ];
}

/**
 * Sends the verdict of a card's button, and says how that went.
 * @param {HTMLElement} card
 * @param {string} verdict
 */
export async function decide(card, verdict) {
  const { call, lane = "", subject = "" } = card.dataset;
  // A copied lane has its original's calls.
  const route = (/** @type {string} */ action) =>
    `v1/calls/${call}/${action}?${new URLSearchParams({ lane })}`;
  const note = card.querySelector("input")?.value || undefined;
  const attempt = card.dataset.attempt ? Number(card.dataset.attempt) : undefined;
  const output = verdict === "retry" ? undefined : note;
  try {
    if (verdict === "release") await post(`${lanePath(subject)}/release`, {});
    else if (verdict === "approve") await post(route("approve"), {});
    else if (verdict === "deny") await post(route("deny"), { reason: note });
    else await post(route("resolve"), { as: verdict, output, attempt });
    return { done: true, message: `${verdict === "release" ? "Released" : decided(verdict)}: ${subject}.` };
  } catch (error) {
    return { done: false, message: refusal(error) };
  }
}

/** @param {unknown} error */
function refusal(error) {
  if (!(error instanceof Problem) || error.status >= 500) {
    return "The daemon did not confirm the decision, which may or may not be stored. Check the call before you repeat it.";
  }
  return error.status === 403
    ? "Nothing was decided: this is a viewer's token, which may only look. Sign out, and use an owner's."
    : `Nothing was decided: ${error.message}`;
}
