// Finding calls. The daemon does a bounded part of a search for each request, so this asks on by itself.

import { Problem, get } from "./api.js";
import { address, h, quiet } from "./dom.js";
import { badge, callStatus } from "./status.js";
import { gist, marked } from "./text.js";
import { clock, count } from "./words.js";

/** @typedef {import("./api.js").Call & { lane: string, planned_at: string }} Found */

const STEP = 50;

export class Search {
  /** @type {Found[]} */
  #found = [];
  /** @type {Set<string>} */
  #damaged = new Set();
  /** @type {string | null} Null once all is searched. */
  #after = "";
  #trouble = "";
  #isBusy = false;
  #isClosed = false;
  /** @type {Record<string, string>} */
  #fields;
  /** @type {() => void} */
  #changed;

  /**
   * @param {Record<string, string>} fields
   * @param {() => void} changed
   */
  constructor(fields, changed) {
    [this.#fields, this.#changed] = [fields, changed];
    this.more();
  }

  close() {
    this.#isClosed = true;
  }

  async more() {
    if (this.#isBusy) return;
    [this.#isBusy, this.#trouble] = [true, ""];
    const enough = this.#found.length + STEP;
    try {
      while (this.#after !== null && this.#found.length < enough && !this.#isClosed) {
        this.#changed();
        const page = await get("v1/calls", { ...this.#fields, after: this.#after, limit: STEP });
        this.#found.push(...page.calls);
        this.#after = page.next;
        for (const lane of page.damaged ?? []) this.#damaged.add(lane);
      }
    } catch (error) {
      this.#trouble = error instanceof Problem ? error.message : "the daemon does not answer";
    }
    this.#isBusy = false;
    this.#changed();
  }

  #progress() {
    const found = `Found ${count(this.#found.length, "call")}`;
    if (this.#trouble) return h("p", { class: "bad" }, `${found}, but the search stopped: ${this.#trouble}.`);
    if (this.#after === null) return quiet(`${found}. That is all, apart from what is pruned or forgotten.`);
    return quiet(this.#isBusy ? `${found} so far. Searching…` : `${found} so far. There may be more.`);
  }

  view() {
    const row = (/** @type {Found} */ call) =>
      h(
        "li",
        { "data-key": `${call.lane} ${call.call}` },
        h(
          "a",
          { class: "row", href: address(call.lane, call.call) },
          h("span", { class: "name" }, ...marked(call.tool), " ", h("small", {}, ...gist(call.args))),
          h("small", { class: "name" }, call.text.slice(0, 160)),
          h("small", { class: "name" }, ...marked(call.lane), `, ${clock(call.planned_at)}`),
          badge(callStatus(call)),
        ),
      );
    const damaged = [...this.#damaged].join(", ");
    return [
      h(
        "div",
        { class: "line", role: "status" },
        this.#progress(),
        h("button", { id: "close-search" }, "Close"),
      ),
      damaged && h("p", { class: "bad" }, `Not searched whole, since they are damaged: ${damaged}.`),
      h("ol", { "data-key": "found" }, ...this.#found.map(row)),
      this.#after !== null && !this.#isBusy && h("button", { id: "search-on" }, "Search on"),
    ];
  }
}
