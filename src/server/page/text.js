// Shows what models and tools wrote, so that it reads as it will run.

import { h } from "./dom.js";
import { count } from "./words.js";

const CLIP = 4000;
/** Arguments are what a person decides on, so far more of them is shown. */
const ARGUMENT_CLIP = 200_000;
const LAST_LINES = 12;
const GIST = 160;
/** Characters that are blank, or that hide or reorder text. Plain spaces, tabs and line feeds are none. */
const INVISIBLE = /((?![ \t\n])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** The keys of the long texts that a person has unfolded. */
export const unfolded = new Set();

/**
 * The text, with a mark in place of each invisible character.
 * @param {string} text
 */
export function marked(text) {
  const code = (/** @type {string} */ part) =>
    part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
  return text.split(INVISIBLE).map((part, index) => (index % 2 ? h("mark", {}, `U+${code(part)}`) : part));
}

/**
 * @param {string} key
 * @param {string} label
 */
const unfoldButton = (key, label) => h("button", { "data-unfold": key }, `Show ${label}`);

/**
 * A long text is cut until a person asks for the rest.
 * @param {string} key
 * @param {string} text
 * @param {(text: string) => import("./dom.js").Child[]} render
 */
export function block(key, text, render = (shown) => [shown], clip = CLIP) {
  const hidden = unfolded.has(key) ? 0 : Math.max(text.length - clip, 0);
  return h(
    "div",
    { class: "block", "data-key": key },
    h("pre", {}, ...render(text.slice(0, text.length - hidden))),
    hidden > 0 && unfoldButton(key, count(hidden, "more character")),
  );
}

/**
 * The same for output that is not finished, of which the end matters most.
 * @param {string} key
 * @param {string} text
 */
export function lastLines(key, text) {
  const whole = text.trimEnd();
  const shown = unfolded.has(key) ? whole : whole.split("\n").slice(-LAST_LINES).join("\n").slice(-CLIP);
  return h(
    "div",
    { class: "block whole", "data-key": key },
    shown.length < whole.length && unfoldButton(key, "the earlier output"),
    h("pre", {}, shown),
  );
}

/**
 * A text as it is, unless it could be taken for another kind of value, or has spaces at its ends.
 * @param {unknown} value
 */
function spelt(value, indent = 2) {
  const isPlain = typeof value === "string" && !/^([-\d"[{]|(true|false|null|)$|[ \t])|[ \t]$/.test(value);
  return isPlain || (typeof value === "string" && value.includes("\n"))
    ? `${value}`
    : (JSON.stringify(value, null, indent) ?? "");
}

/**
 * @param {unknown} args
 * @returns {[string, unknown][]}
 */
const fieldsOf = (args) =>
  typeof args === "object" && args !== null && !Array.isArray(args) ? Object.entries(args) : [["", args]];

/**
 * Each argument by itself, with its own lines.
 * @param {string} key
 * @param {unknown} args
 */
export function argumentList(key, args) {
  const field = (/** @type {[string, unknown]} */ [name, value]) => [
    h("dt", {}, ...marked(name)),
    h("dd", { class: "whole" }, block(`${key} ${name}`, spelt(value), marked, ARGUMENT_CLIP)),
  ];
  const fields = fieldsOf(args).flatMap(field);
  return fields.length > 0 ? h("dl", { class: "args" }, ...fields) : h("small", {}, "No arguments");
}

/**
 * Arguments in a line. A long one loses its middle, since calls often differ only at one end.
 * @param {unknown} args
 */
export function gist(args) {
  const fields = fieldsOf(args);
  const field = (/** @type {[string, unknown]} */ [name, value]) => {
    const text = spelt(value, 0).replace(/[ \t\n]+/g, " ");
    const half = Math.max(GIST / fields.length, 40) / 2;
    const short = text.length > 2 * half ? `${text.slice(0, half)} … ${text.slice(-half)}` : text;
    return name === "command" ? short : `${name}: ${short}`;
  };
  return marked(fields.slice(0, 8).map(field).join(", ") + (fields.length > 8 ? ", …" : ""));
}
