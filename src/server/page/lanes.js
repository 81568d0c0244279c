// The list of lanes, and the heading of the open one.

import { address, badge, h, quiet } from "./dom.js";
import { clock, count, json } from "./words.js";

/** @typedef {import("./api.js").Lane} Lane */

const SHOWN = 100;

/** @param {Lane} lane */
function urgency({ status, unknown }) {
  if (status !== "idle" && status !== "running") return 3;
  return unknown > 0 ? 2 : Number(status === "running");
}

/** @param {Lane[]} lanes */
export const byUrgency = (lanes) => lanes.toSorted((a, b) => urgency(b) - urgency(a));

/**
 * @param {Lane[]} lanes
 * @param {string} filter
 * @param {string} open
 * @param {{ after: string, next: string | null }} paging
 */
export function laneList(lanes, filter, open, { after, next }) {
  const matching = byUrgency(lanes.filter(({ lane }) => lane.toLowerCase().includes(filter.toLowerCase())));
  const item = (/** @type {Lane} */ { lane, status, unknown }) =>
    h(
      "li",
      { "data-key": lane },
      h(
        "a",
        { href: address(lane), title: lane, "aria-current": lane === open && "true" },
        h("span", { class: "name" }, lane),
        badge(status),
        unknown > 0 && h("small", { class: "warn" }, `${unknown} unknown`),
      ),
    );
  return [
    h("ul", {}, ...matching.slice(0, SHOWN).map(item)),
    matching.length === 0 && quiet(lanes.length > 0 ? "No lane matches." : "There are no lanes yet."),
    matching.length > SHOWN && quiet(`Filter to see ${count(matching.length - SHOWN, "more lane")}.`),
    after !== "" && h("button", { "data-lanes-after": "" }, "First lanes"),
    next && h("button", { "data-lanes-after": next }, "Next lanes"),
  ];
}

/**
 * @param {string} name
 * @param {Lane | undefined} lane
 */
export function laneHead(name, lane) {
  const [, parent, call] = name.match(/^(.+)\/~(\w+)$/) ?? [];
  return [
    h("h2", { id: "lane-title" }, name),
    lane && badge(lane.status),
    lane && quiet(`${count(lane.seq, "event")}, the last at ${clock(lane.updated_at)}`),
    parent && h("a", { href: address(parent, call) }, "The call that started this subagent"),
    ...(lane?.jobs ?? []).map(({ id, command, since }) =>
      h(
        "p",
        { class: "job", "data-key": id },
        h("a", { href: address(name, id) }, "Background job"),
        ` since ${clock(since)}: `,
        h("code", {}, json(command)),
        " ",
        h("button", { "data-kill": id }, "Kill"),
      ),
    ),
  ];
}
