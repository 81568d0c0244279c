// The heading of the open lane, with what a person can do to its runs and jobs.

import { actionButton, controls } from "./actions.js";
import { lanePath, withQuery } from "./api.js";
import { address, h, quiet } from "./dom.js";
import { badge, laneStatuses } from "./status.js";
import { marked } from "./text.js";
import { clock, count, spent } from "./words.js";

/** @typedef {import("./api.js").Run} Run */

const RUNS_SHOWN = 5;

/** @param {string} name */
const parentOf = (name) => name.match(/^(.+)\/~(\w{26})$/)?.slice(1) ?? [];

/**
 * @param {string} name
 * @param {import("./api.js").Lane | undefined} lane
 */
export function laneHead(name, lane) {
  const [parent, call] = parentOf(name);
  const facts = lane && [
    `${count(lane.seq, "event")}, the last at ${clock(lane.updated_at)}`,
    spent(lane.usage),
  ];
  return [
    h("h2", { id: "lane-title", tabindex: "-1" }, ...marked(name)),
    ...(lane ? laneStatuses(lane).map(badge) : []),
    facts && quiet(facts.filter(Boolean).join("; ")),
    parent && h("a", { href: address(parent, call) }, "The call that started this subagent"),
  ];
}

/**
 * @param {string} lane
 * @param {Run} run
 */
function runLine(lane, { run, agent, prompt, has_started, is_stopping, is_cut_short }) {
  const button = (/** @type {string} */ label, /** @type {string} */ action, /** @type {string} */ done) =>
    actionButton(label, {
      path: withQuery(`${lanePath(lane)}/${action}`, { run }),
      done: `Run ${run} ${done}.`,
    });
  const state = is_cut_short ? "Ending" : is_stopping ? "Stopping" : has_started ? "Unfinished" : "Queued";
  return h(
    "li",
    { class: "line", "data-key": run },
    h(
      "p",
      {},
      `${state}: `,
      agent ? `agent ${agent}, asked “${prompt}”` : "a batch",
      " ",
      h("small", {}, run),
    ),
    !is_cut_short &&
      controls(
        "end",
        agent && !is_stopping && button("Stop after this turn", "stop", "ends after its turn"),
        button("Cancel", "cancel", "is cancelled"),
      ),
  );
}

/**
 * The lane's unfinished runs, and its background jobs.
 * @param {import("./api.js").Timeline} timeline
 */
export function laneWork({ summary: { lane, jobs = [] }, unfinished }) {
  // Only the runs that the person has seen.
  const all = withQuery(`${lanePath(lane)}/cancel`, { all: true, through: unfinished.at(-1)?.first_seq });
  const cancelAll = { path: all, done: `Cancelled: the runs of lane ${lane}.` };
  const jobLine = (/** @type {import("./api.js").Job} */ { id, command, since }) =>
    h(
      "li",
      { class: "line job", "data-key": id },
      h(
        "p",
        {},
        h("a", { href: address(lane, id) }, "Background job"),
        ` since ${clock(since)}: `,
        h("code", {}, ...marked(command)),
      ),
      controls("kill", actionButton("Kill", { path: `v1/jobs/${id}/kill`, done: `Job ${id} has ended.` })),
    );
  return [
    ...unfinished.slice(0, RUNS_SHOWN).map((run) => runLine(lane, run)),
    unfinished.length > 1 &&
      h(
        "li",
        { class: "line", "data-key": "all" },
        unfinished.length > RUNS_SHOWN && quiet(`And ${count(unfinished.length - RUNS_SHOWN, "more run")}.`),
        controls("all", actionButton(`Cancel all ${unfinished.length} runs`, cancelAll)),
      ),
    ...jobs.map(jobLine),
  ];
}

/**
 * A subagent's lane takes no prompt.
 * @param {string} lane
 * @param {Run | undefined} current
 */
export function promptForm(lane, current) {
  const send = { path: `${lanePath(lane)}/messages`, field: "text" };
  const steer = {
    ...send,
    body: { text: "", delivery: "steer" },
    done: `Sent to the agent at work in ${lane}.`,
  };
  return (
    parentOf(lane).length === 0 &&
    controls(
      lane,
      h("textarea", { "aria-label": "Prompt", placeholder: "A prompt for the agent", rows: "1" }),
      actionButton("Send", { ...send, body: { text: "" }, done: `Sent as a new run of ${lane}.` }),
      current?.agent && actionButton("Steer the running agent", steer),
    )
  );
}
