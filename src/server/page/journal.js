// A bounded stretch of one lane's journal, which follows the lane's end across restarts.

import { Problem, events, get, lanePath } from "./api.js";

const STRETCH = 3000;
const SLACK = 1000;
const RETRY_MS = 1000;

export class Journal {
  /** @type {import("./api.js").LaneEvent[]} */
  events = [];
  /** @type {number | null} The event that the slider is on, or null for the present. */
  pinned = null;
  /** The oldest event that is kept, as far as we know. */
  oldest = 1;
  /** Why it cannot be read. */
  trouble = "";
  #reading = new AbortController();
  #until = Infinity;
  #changed;

  /**
   * @param {string} lane
   * @param {() => void} changed
   */
  constructor(lane, changed) {
    this.lane = lane;
    this.#changed = changed;
    this.#load(Infinity);
  }

  get first() {
    return this.events[0]?.seq ?? 0;
  }

  get last() {
    return this.events.at(-1)?.seq ?? 0;
  }

  /** The events up to the slider. */
  get shown() {
    return this.events.filter(({ seq }) => seq <= (this.pinned ?? Infinity));
  }

  /** Stretches overlap, so that a call which one of them cuts is whole in the next. */
  earlier() {
    this.#load(this.first + SLACK);
  }

  /** @param {number} end The lane's last event. */
  later(end) {
    const until = this.last + STRETCH - SLACK;
    this.#load(until < end ? until : Infinity);
  }

  now() {
    this.pinned = null;
    if (this.#reading.signal.aborted || this.#until < Infinity) this.#load(Infinity);
  }

  /** @param {number} seq */
  pin(seq) {
    const following = this.#until === Infinity && !this.#reading.signal.aborted;
    this.pinned = following && seq === this.last ? null : seq;
  }

  close() {
    this.#reading.abort();
  }

  /** @param {number} until The last event to read. */
  async #load(until) {
    this.close();
    this.#reading = new AbortController();
    const { signal } = this.#reading;
    [this.events, this.#until, this.pinned] = [[], until, until < Infinity ? until : null];
    while (!signal.aborted) {
      try {
        for await (const batch of events(this.lane, this.last || (await this.#start()), signal)) {
          if (signal.aborted) return;
          this.#take(batch);
        }
      } catch (error) {
        if (signal.aborted) return;
        if (error instanceof Problem && this.#startsOver(error)) continue;
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #start() {
    const { seq } = await get(lanePath(this.lane));
    return Math.max(Math.min(seq, this.#until) - STRETCH, this.oldest - 1);
  }

  /** @param {import("./api.js").LaneEvent[]} batch */
  #take(batch) {
    this.trouble = "";
    this.events = this.events.concat(batch.filter(({ seq }) => seq <= this.#until));
    if ((batch.at(-1)?.seq ?? 0) >= this.#until) this.close();
    if (this.events.length > STRETCH + SLACK) {
      // What a person is reading must not be dropped to make room.
      if (this.pinned === null) this.events = this.events.slice(-STRETCH);
      else this.close();
    }
    this.#changed();
  }

  /** @param {Problem} problem */
  #startsOver({ status, first, message }) {
    // The events were pruned, or the store was put back to a backup that ends before them.
    const gone = status === 410 || status === 409;
    const progressed = gone && (this.events.length > 0 || (first ?? 0) > this.oldest);
    if (gone) [this.events, this.oldest] = [[], first ?? 1];
    else if (status !== 503) this.trouble = message;
    this.#changed();
    return progressed;
  }
}
