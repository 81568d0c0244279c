// Builds elements, in which a string is only ever text, and puts them on the page.

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const input = (id) => /** @type {HTMLInputElement} */ (element(id));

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

/** @param {Child[]} children */
export const quiet = (...children) => h("p", { class: "quiet" }, ...children);

/**
 * @param {string} lane
 * @param {string} [call]
 */
export const address = (lane, call) => `#${new URLSearchParams(call ? { lane, call } : { lane })}`;

/** @param {HTMLElement} box */
export const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 4;
