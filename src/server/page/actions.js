// Buttons that change something. Each holds its whole request, so it does what it said when it was drawn.

import { Problem, parse, post } from "./api.js";
import { element, h, show } from "./dom.js";
import { decided } from "./words.js";

/**
 * @typedef {object} Action
 * @property {string} path
 * @property {object} [body]
 * @property {string} [field] The field of the body that takes the text of the group's input. `args` is JSON.
 * @property {string} done What to say once it is stored.
 */

const NOTICE_MS = 6000;

/** What the daemon has said of this token, and of its tools. */
export const abilities = { mayDecide: false, probed: /** @type {Set<string>} */ (new Set()) };

/** @type {WeakSet<Element>} The groups whose request is under way. */
const busy = new WeakSet();
/** @type {WeakMap<Element, { request: string, key: string }>} A group's last request that was not confirmed. */
const unconfirmed = new WeakMap();
let clearing = 0;

/**
 * Controls for one question. A viewer gets none.
 * @param {string} key
 * @param {import("./dom.js").Child[]} controls
 */
export const controls = (key, ...controls) =>
  abilities.mayDecide && h("div", { class: "line answers", role: "group", "data-key": key }, ...controls);

/**
 * @param {string} label
 * @param {Action} action
 */
export function actionButton(label, { path, body = {}, field, done }) {
  const request = { "data-path": path, "data-body": JSON.stringify(body), "data-field": field };
  return h("button", { ...request, "data-done": done, "data-key": Object.values(request).join(" ") }, label);
}

/** @param {string} label */
export const textField = (label) =>
  h("input", { "aria-label": label, placeholder: label, "data-key": label });

/**
 * Good news goes by itself. Bad news stays until the next.
 * @param {string} message
 * @param {boolean} isGood
 */
export function tell(message, isGood) {
  clearTimeout(clearing);
  show(element("verdict"), message);
  element("verdict").className = isGood ? "good" : "bad";
  if (isGood) clearing = setTimeout(() => show(element("verdict")), NOTICE_MS);
}

/**
 * Sends a button's request, and tells how that went. Gives what was done, or else nothing.
 * @param {HTMLElement} button
 */
export async function act(button) {
  const group = button.closest(".answers") ?? button;
  if (busy.has(group)) return undefined;
  const { path = "", body = "", field, done = "" } = button.dataset;
  const typed = /** @type {HTMLInputElement | null} */ (group.querySelector("input, textarea"));
  const fields = JSON.parse(body);
  try {
    if (field)
      fields[field] = field === "args" ? objectIn(typed?.value ?? "") : typed?.value || fields[field];
  } catch (error) {
    tell(`Nothing was done: the arguments are not a JSON object (${error}).`, false);
    return undefined;
  }
  busy.add(group);
  try {
    const answer = await post(path, fields, {
      "Idempotency-Key": keyFor(group, path + JSON.stringify(fields)),
    });
    unconfirmed.delete(group);
    if (typed && field) typed.value = "";
    const { message, isDone } = outcomeOf(answer, done);
    tell(message, isDone);
    return isDone ? message : undefined;
  } catch (error) {
    tell(refusal(error), false);
    return undefined;
  } finally {
    busy.delete(group);
  }
}

/** @param {string} text */
function objectIn(text) {
  if (!text.trimStart().startsWith("{")) throw new SyntaxError("it must start with {");
  return parse(text);
}

/**
 * The same request again keeps its key until it is confirmed, so that a prompt whose answer was lost makes one run.
 * @param {Element} group
 * @param {string} request
 */
function keyFor(group, request) {
  const last = unconfirmed.get(group);
  const key = last?.request === request ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unconfirmed.set(group, { request, key });
  return key;
}

/**
 * @param {{ why_not?: string | null, verdict?: string, run?: string | null }} answer
 * @param {string} done
 */
function outcomeOf({ why_not, verdict, run }, done) {
  if (why_not) return { message: `The probe has settled nothing: ${why_not}.`, isDone: false };
  if (run === null) return { message: "Nothing was done: the run had already ended.", isDone: false };
  return { message: why_not === null && verdict ? `${decided(verdict)} ${done}` : done, isDone: true };
}

/** @param {unknown} error */
function refusal(error) {
  if (error instanceof Problem && error.status < 500) return `Nothing was done: ${error.message}`;
  return "The daemon did not confirm that, so it may or may not be stored. Look before you repeat it.";
}
