// Keeps a change of the page from misdirecting a finger, or dropping the keyboard's focus.

/** How long after a button has left a place a person may still be aiming at it there. */
const AIM_MS = 1000;

/** @type {{ button: Element, box: DOMRect, at: number }[]} */
let vacated = [];

/**
 * Makes a change, and notes where buttons that act have been until now.
 * @param {() => void} change
 */
export function steadily(change) {
  const buttons = [...document.querySelectorAll("[data-path]")];
  const before = buttons.map((button) => ({ button, box: button.getBoundingClientRect(), at: Date.now() }));
  const around = [];
  for (let node = document.activeElement; node; node = node.parentElement) around.push(node);
  change();
  vacated = vacated.filter(({ at }) => Date.now() - at < AIM_MS);
  for (const place of before) {
    const { x, y } = place.button.getBoundingClientRect();
    if (x !== place.box.x || y !== place.box.y) vacated.push(place);
  }
  // Not to the next button, where a second Enter would act too.
  if (around[0] && !around[0].isConnected) {
    const container = around.find((node) => node.isConnected && node.hasAttribute("tabindex"));
    if (container instanceof HTMLElement) container.focus({ preventScroll: true });
  }
}

/**
 * Whether a click on `button` may have been meant for another, which was in its place a moment ago.
 * @param {Element} button
 * @param {MouseEvent} click
 */
export function isMisaimed(button, { clientX: x, clientY: y, detail }) {
  const wasHere = (/** @type {DOMRect} */ box) =>
    x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;
  const isByKeyboard = detail === 0;
  return (
    !isByKeyboard &&
    vacated.some((it) => it.button !== button && Date.now() - it.at < AIM_MS && wasHere(it.box))
  );
}
