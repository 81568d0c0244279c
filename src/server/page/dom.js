// Builds elements, in which a string is only ever text, and puts them on the page.

import { count } from "./words.js";

/** @typedef {Node | string | false | null | undefined} Child */

const CLIP = 4000;
const PAGE = 150;

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["ok", "completed", "resolved"],
  busy: ["running", "probing"],
  warn: ["waiting", "deferred", "held", "unknown", "needs approval", "interrupted", "paused", "bounded"],
  bad: ["error", "failed", "damaged"],
};

/** What a person has unfolded or turned to: the keys of whole texts, and pages counted from the end. */
export const opened = { texts: new Set(), pages: /** @type {Map<string, number>} */ (new Map()) };

/**
 * @param {string} tag
 * @param {Record<string, string | false | undefined>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "string") set(element, name, value);
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
function present(children) {
  return children.flatMap((child) => (!child ? [] : [typeof child === "string" ? new Text(child) : child]));
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {string} value
 */
function set(element, name, value) {
  // The policy forbids the attribute, but not the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Makes these the children, changing only what differs, so that focus, selection and typing survive.
 * An element with a `data-key` is never reused for another key.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const keyOf = (/** @type {Node} */ node, /** @type {number} */ index) =>
    `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || index}`;
  const old = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const nodes = present(children).map((fresh, index) => {
    const kept = old.get(keyOf(fresh, index));
    old.delete(keyOf(fresh, index));
    if (kept && !kept.isEqualNode(fresh)) patch(kept, fresh);
    return kept ?? fresh;
  });
  old.forEach((node) => node.remove());
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/**
 * The same for a box that scrolls. It stays at its end, unless a person has scrolled away from there.
 * @param {HTMLElement} box
 * @param {Child[]} children
 */
export function showNewest(box, ...children) {
  const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 4;
  show(box, ...children);
  if (wasAtEnd) box.scrollTop = box.scrollHeight;
}

/**
 * @param {Node} kept
 * @param {Node} fresh
 */
function patch(kept, fresh) {
  if (!(kept instanceof HTMLElement && fresh instanceof HTMLElement)) {
    kept.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of kept.getAttributeNames()) if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (kept.getAttribute(name) !== value) set(kept, name, value);
  show(kept, ...fresh.childNodes);
}

/** @param {string} status */
export const tone = (status) => Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "quiet";

/** @param {string} status */
export const badge = (status) => h("span", { class: status && `badge ${tone(status)}` }, status);

/** @param {Child[]} children */
export const quiet = (...children) => h("p", { class: "quiet" }, ...children);

/**
 * @param {string} lane
 * @param {string} [call]
 */
export const address = (lane, call) => `#${new URLSearchParams(call ? { lane, call } : { lane })}`;

/**
 * Text that a model or a tool wrote. A long one is cut until a person asks for the rest.
 * @param {string} key
 * @param {string} text
 */
export function block(key, text) {
  const hidden = opened.texts.has(key) ? 0 : Math.max(text.length - CLIP, 0);
  return h(
    "div",
    { class: "block", "data-key": key },
    h("pre", {}, text.slice(0, text.length - hidden)),
    hidden > 0 && h("button", { "data-unfold": key }, `Show ${count(hidden, "more character")}`),
  );
}

/**
 * One page of a list, by default the newest.
 * @template T
 * @param {string} name
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} build
 */
export function paged(name, items, build) {
  const page = Math.min(opened.pages.get(name) ?? 0, Math.floor(Math.max(items.length - 1, 0) / PAGE));
  const end = items.length - page * PAGE;
  const start = Math.max(end - PAGE, 0);
  const turn = (/** @type {number} */ to, /** @type {string} */ label) =>
    h("button", { "data-list": name, "data-page": `${to}`, "data-key": to > page ? "back" : "on" }, label);
  return [
    start > 0 && turn(page + 1, `${count(start, "earlier row")}`),
    h("ol", { "data-key": name }, ...items.slice(start, end).map(build)),
    page > 0 && turn(page - 1, `${count(items.length - end, "later row")}`),
  ];
}
