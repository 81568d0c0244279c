// The scripted model and the tools that every Node peer runs. Mirrors workload.py.
import { randomBytes } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * @typedef {object} Job
 * @property {number} lanes
 * @property {number} turns
 * @property {string[]} batch
 * @property {boolean} defaults
 * @property {boolean} resume
 * @property {string} home
 * @property {string} data
 * @property {string} ledger
 * @property {number[]} ports
 */
/** @typedef {{ id: string, name: string, args: { text: string } }} Call */
/** @typedef {{ calls: number, told: string[] }} Summary */

/** @type {Job} */
export const job = JSON.parse(process.env.PEER_JOB ?? "");
export const lanes = Array.from({ length: job.lanes }, (_, lane) => lane);

/** @type {(name: string) => string} */
export const version = (name) =>
  JSON.parse(readFileSync(`${job.home}/node_modules/${name}/package.json`, "utf8")).version;

/** @type {Set<string>} */
const emitted = new Set();

/**
 * Tells `run` about the first occurrence of an event.
 * @param {string} event
 * @param {object} [fields]
 */
export function emit(event, fields) {
  if (emitted.has(event)) return;
  emitted.add(event);
  console.log(JSON.stringify({ event, ...fields }));
}

/**
 * Random text, so that a compressing store gains little.
 * @param {number} size
 */
const noise = (size) => randomBytes((size * 3) / 4).toString("base64");

/**
 * The model step: the calls of this turn, or none after the last turn.
 * @param {number} turn
 * @returns {Call[]}
 */
export function plan(turn) {
  if (turn > 0) emit("result");
  if (turn === job.turns) return [];
  return job.batch.map((name, i) => ({ id: `call-${turn}-${i}`, name, args: { text: noise(88) } }));
}

/** @param {string} name */
export async function execute(name) {
  if (name === "noop") return noise(1024);
  appendFileSync(job.ledger, `${name}\n`);
  emit("tool");
  if (name !== "fast") await sleep(3000);
  return `${name} ok`;
}

/**
 * What one lane's model was told: its count of no-op results, and every other result.
 * @param {string[]} results
 * @returns {Summary}
 */
export function summary(results) {
  const told = results.filter((text) => text.length !== 1024);
  return { calls: results.length - told.length, told };
}
