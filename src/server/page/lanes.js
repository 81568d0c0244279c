// The side of the page: lanes as the daemon has ranked them, schedules, and tools that are away.

import { address, h, quiet } from "./dom.js";
import { badge, laneStatuses, plain } from "./status.js";
import { marked } from "./text.js";
import { clock } from "./words.js";

/**
 * @typedef {import("./api.js").Lane} Lane
 * @typedef {{ lanes: Lane[], next: string | null, after: string, filter: string }} LanePage
 * @typedef {{ name: string, lane: string, timing: string, next: string | null, last_status: string | null,
 *   trouble?: string, skipped?: string }} Schedule
 */

/**
 * @param {LanePage} page
 * @param {string} open
 */
export function laneList({ lanes, next, after, filter }, open) {
  const item = (/** @type {Lane} */ lane) =>
    h(
      "li",
      { "data-key": lane.lane },
      h(
        "a",
        { class: "line", href: address(lane.lane), "aria-current": lane.lane === open && "true" },
        h("span", { class: "name" }, ...marked(lane.lane)),
        ...laneStatuses(lane).map(badge),
      ),
    );
  const start = h("a", { href: address(filter || "main") }, `Start the lane ${filter || "main"}`);
  return [
    h("ul", {}, ...lanes.map(item)),
    lanes.length === 0 && quiet(filter ? "No lane matches. " : "There are no lanes yet. ", start),
    after !== "" && h("button", { "data-lanes-after": "" }, "First lanes"),
    next && h("button", { "data-lanes-after": next, "data-key": "next" }, "Next lanes"),
  ];
}

/** @param {Schedule[]} schedules */
export function scheduleList(schedules) {
  const item = (/** @type {Schedule} */ { name, lane, timing, next, last_status, trouble, skipped }) =>
    h(
      "li",
      { "data-key": name },
      h(
        "div",
        { class: "line" },
        h("a", { href: address(lane) }, name),
        last_status && !(trouble && last_status === "completed") && badge(plain(last_status)),
        trouble && badge({ text: trouble, tone: "bad" }),
      ),
      quiet(`${timing}. ${next ? `Next at ${clock(next)}, your time.` : "It has no next time."}`),
      skipped && h("p", { class: "warn" }, `A tick was skipped: ${skipped}`),
    );
  return schedules.length > 0 ? [h("h2", {}, "Schedules"), h("ul", {}, ...schedules.map(item))] : [];
}

/** @param {Record<string, string>} away Why each tool is away. */
export function awayList(away) {
  const item = (/** @type {string} */ why) => {
    const tools = Object.keys(away).filter((tool) => away[tool] === why);
    return h("li", {}, h("p", { class: "bad" }, tools.join(", ")), quiet(why));
  };
  const reasons = [...new Set(Object.values(away))];
  return reasons.length > 0 ? [h("h2", {}, "Tools that are away"), h("ul", {}, ...reasons.map(item))] : [];
}
