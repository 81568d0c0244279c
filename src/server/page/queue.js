// The order of the cards. A new one goes last, and one that is answered keeps its place for a while.

import { abilities } from "./actions.js";
import { get } from "./api.js";
import { callCard, heldCard } from "./cards.js";
import { element, h, quiet, show } from "./dom.js";

/**
 * @typedef {object} Slot
 * @property {() => import("./dom.js").Child[]} content As it was when it came.
 * @property {string} [call]
 * @property {{ message: string, at: number, height: number }} [settled]
 */

const STEP = 12;
const LINGER_MS = 5000;
const MOST_KEPT = 200;

/** @type {Map<string, Slot>} By a key that names the question, and so changes with a new attempt. */
const slots = new Map();
let [limit, more, touchedAt] = [STEP, 0, 0];

const live = () => [...slots.values()].filter(({ settled }) => !settled);

export const waitingCount = () => live().length + more;

export function showMore() {
  limit += 4 * STEP;
}

export function forgetQueue() {
  slots.clear();
  [limit, more] = [STEP, 0];
}

/**
 * Gives the function that takes the answer in.
 * @param {string} chosen A call that gets a card if it waits, however far back in the queue.
 */
export async function fetchQueue(chosen) {
  const shown = live().flatMap(({ call }) => call ?? []);
  const also = [chosen, ...shown.slice(-MOST_KEPT)].join(",");
  /** @type {import("./api.js").Queue} */
  const { calls, held, total, may_decide } = await get("page/api/queue", { limit, also });
  /** @type {Map<string, Slot>} */
  const fresh = new Map();
  for (const lane of held) fresh.set(`${lane.lane} ${lane.seq}`, { content: () => heldCard(lane) });
  for (const it of calls) {
    const key = [it.lane, it.call, it.asked, it.attempt, it.outcome].join(" ");
    fresh.set(key, { content: () => callCard(it), call: it.call });
  }
  return () => {
    [abilities.mayDecide, more] = [may_decide, total - fresh.size];
    for (const [key, slot] of slots)
      if (!fresh.has(key) && !slot.settled) settle(key, "This no longer waits.");
    for (const [key, slot] of fresh) if (!slots.has(key)) slots.set(key, slot);
  };
}

/**
 * @param {string} key
 * @param {string} message
 */
export function settle(key, message) {
  const card = [...element("queue").querySelectorAll("li")].find(({ dataset }) => dataset.key === key);
  const slot = slots.get(key);
  if (slot) slot.settled = { message, at: Date.now(), height: card?.getBoundingClientRect().height ?? 0 };
}

/** Removes answered cards, unless that would move one that a person may be about to press or is typing in. */
function sweep() {
  const queue = element("queue");
  const isPointedAt = matchMedia("(hover: hover)").matches && queue.matches(":hover");
  const isInUse =
    isPointedAt || Date.now() - touchedAt < LINGER_MS || queue.querySelector(".card:focus-within") !== null;
  let wouldMove = false;
  for (const [key, { settled }] of [...slots].reverse()) {
    if (settled && Date.now() - settled.at > LINGER_MS && !(wouldMove && isInUse)) slots.delete(key);
    else wouldMove ||= !settled;
  }
}

export function drawQueue() {
  sweep();
  const card = (/** @type {[string, Slot]} */ [key, { content, settled }]) => {
    const common = { "data-key": key, tabindex: "-1" };
    if (!settled) return h("li", { ...common, class: "panel card" }, ...content());
    return h(
      "li",
      { ...common, class: "panel settled", style: `height: ${settled.height}px` },
      settled.message,
    );
  };
  show(
    element("queue"),
    h("ul", { "data-key": "cards" }, ...[...slots].map(card)),
    more > 0 && h("button", { id: "more-cards" }, `Show more: ${more} more ${more === 1 ? "waits" : "wait"}`),
    waitingCount() === 0 && quiet("Nothing waits for a person."),
    waitingCount() > 0 && !abilities.mayDecide && quiet("This is a viewer's token, which may only look."),
  );
}

element("queue").addEventListener("pointerdown", () => (touchedAt = Date.now()));
