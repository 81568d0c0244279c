// The open lane: which stretch of it the daemon is asked for, and drawing that.

import { Problem, get, lanePath } from "./api.js";
import { details } from "./details.js";
import { element, input, isAtEnd, show } from "./dom.js";
import { laneHead, laneWork, promptForm } from "./lane-head.js";
import { transcript } from "./transcript.js";
import { waterfall } from "./waterfall.js";
import { clock, describe } from "./words.js";

/**
 * @typedef {object} Stretch Some entries before a place, and some from it on.
 * @property {string} [place] By default the chosen call's.
 * @property {number} before
 * @property {number} from
 */

const ROWS = 150;
const NEWEST = { place: "end", before: ROWS, from: 0 };
const AROUND_THE_CALL = { before: 10, from: ROWS - 10 };
const BOXES = ["waterfall", "transcript"];

export class OpenLane {
  /** @type {import("./api.js").Timeline | undefined} */
  timeline;
  call = "";
  /** @type {number | null} The event that the slider is on, or null for the present. */
  pinned = null;
  /** Why it cannot be read. */
  #trouble = "";
  /** @type {Stretch} */
  #stretch = NEWEST;
  /** The stretch is kept only because a person has scrolled back in it. */
  #isHeldByScroll = false;
  /** @type {"start" | "end" | "call" | undefined} Where to scroll once the new stretch is there. */
  #landing = "end";
  /** Counts the changes of what is wanted, and says which of them the timeline answers. */
  #wanted = 1;
  #answered = 0;
  #isCallToReveal = false;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  get isCurrent() {
    return this.#answered === this.#wanted;
  }

  /** @param {string} call */
  choose(call) {
    [this.call, this.#isCallToReveal] = [call, call !== ""];
    const isShown = this.timeline?.entries.some((entry) => entry.call?.call === call);
    if (call && !isShown) {
      this.pinned = null;
      this.#want(AROUND_THE_CALL, "call");
    } else this.#wanted++;
  }

  earlier() {
    const { start, has_earlier } = this.timeline ?? {};
    if (start && has_earlier) this.#want({ place: start, before: ROWS, from: 0 }, "end");
  }

  later() {
    const place = this.timeline?.later;
    if (place) this.#want({ place, before: 0, from: ROWS }, "start");
  }

  now() {
    this.pinned = null;
    this.#want(NEWEST, "end");
  }

  /** @param {number} seq */
  pin(seq) {
    this.pinned = seq < (this.timeline?.summary.seq ?? 0) ? seq : null;
    this.#want(this.call ? AROUND_THE_CALL : NEWEST, this.call ? "call" : "end");
  }

  /**
   * @param {Stretch} stretch
   * @param {"start" | "end" | "call"} landing
   */
  #want(stretch, landing) {
    [this.#stretch, this.#landing, this.#isHeldByScroll] = [stretch, landing, false];
    this.#wanted++;
  }

  /** Keeps the rows where they are while a person reads back, and follows the end again once they are there. */
  #followOrHold() {
    if (!this.isCurrent || !this.timeline?.start) return;
    const isReadingBack = !BOXES.every((id) => isAtEnd(element(id)));
    if (this.#stretch === NEWEST && isReadingBack) {
      this.#stretch = { place: this.timeline.start, before: 0, from: ROWS };
      this.#isHeldByScroll = true;
      this.#wanted++;
    } else if (this.#isHeldByScroll && !isReadingBack && !this.timeline.later) this.#want(NEWEST, "end");
  }

  /** Asks for the timeline, unless nothing can have changed. */
  async refresh() {
    const [path, known] = [lanePath(this.name), this.timeline?.summary];
    let wanted = this.#wanted;
    try {
      if (known && known.status !== "running" && this.isCurrent) {
        const { seq, status } = await get(`${path}/summary`);
        if (seq === known.seq && status === known.status) return;
      }
      this.#followOrHold();
      wanted = this.#wanted;
      const timeline = await get(`${path}/timeline`, { ...this.#stretch, at: this.pinned, call: this.call });
      this.#followOrHold();
      if (wanted !== this.#wanted) return;
      [this.timeline, this.#trouble, this.#answered] = [timeline, "", wanted];
      // Or the rows would move to each call that is chosen next.
      if (!this.#stretch.place && timeline.start)
        this.#stretch = { place: timeline.start, before: 0, from: ROWS };
    } catch (error) {
      if (!(error instanceof Problem) || [401, 503].includes(error.status)) throw error;
      const why = error.status === 404 ? "This lane has nothing yet." : `It cannot be read: ${error.message}`;
      [this.timeline, this.#trouble, this.#answered] = [undefined, why, wanted];
    }
  }

  draw() {
    const { name, timeline, call } = this;
    const isFollowing = this.#stretch === NEWEST && BOXES.every((id) => isAtEnd(element(id)));
    const present = this.pinned === null ? timeline?.summary : undefined;
    show(element("lane-head"), ...laneHead(name, timeline?.summary));
    show(element("lane-work"), ...(timeline ? laneWork(timeline) : []));
    show(element("prompt"), promptForm(name, timeline?.unfinished[0]));
    show(element("waterfall"), ...(timeline ? waterfall(timeline, present, call) : []));
    show(element("transcript"), ...(timeline ? transcript(timeline, present) : []));
    const chosen = timeline?.chosen?.call.call === call ? timeline.chosen : undefined;
    show(element("details"), ...details(name, chosen, present, this.#whyNoCall()));
    this.#drawSlider();
    if (this.isCurrent) this.#land(isFollowing);
  }

  #whyNoCall() {
    if (!this.call) return "Choose a call to see its details.";
    if (!this.isCurrent) return "Loading…";
    return this.pinned === null
      ? "The lane has no such call. It may have been pruned."
      : "The call had not been planned by this event.";
  }

  #drawSlider() {
    const { event, pruned, summary, has_earlier, later } = this.timeline ?? {};
    const where = event ? `event ${event.seq} at ${clock(event.at)}: ${describe(event)}` : "";
    const position = this.#trouble || (where && `${this.pinned === null ? "Now" : "The past"}, ${where}`);
    const [min, max] = [(pruned?.events ?? 0) + 1, summary?.seq ?? 1];
    Object.assign(input("slider"), { min, max, value: this.pinned ?? max, ariaValueText: position });
    show(element("position"), position);
    element("lane").classList.toggle("past", this.pinned !== null);
    // A button that is really disabled would drop the keyboard's focus.
    element("earlier").ariaDisabled = `${!has_earlier}`;
    element("later").ariaDisabled = `${!later}`;
    element("now").ariaDisabled = `${this.pinned === null && this.#stretch === NEWEST}`;
  }

  /** @param {boolean} isFollowing */
  #land(isFollowing) {
    const landing = this.#landing ?? (isFollowing && "end");
    for (const box of landing ? BOXES.map(element) : [])
      box.scrollTop = landing === "end" ? box.scrollHeight : 0;
    const row = element("waterfall").querySelector("[aria-current]");
    if (landing === "call" && row) {
      const box = element("waterfall").getBoundingClientRect();
      element("waterfall").scrollTop = row.getBoundingClientRect().top - box.top - box.height / 3;
    }
    if (this.#isCallToReveal) element("details").firstElementChild?.scrollIntoView({ block: "nearest" });
    if (this.#isCallToReveal && matchMedia("(width < 70rem)").matches) element("details").scrollIntoView();
    [this.#landing, this.#isCallToReveal] = [undefined, false];
  }
}
