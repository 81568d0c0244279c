// Holds the page's state, keeps it fresh, and connects the controls to it.

import { Problem, get, lanePath, post, token, withNested } from "./api.js";
import { details } from "./details.js";
import { address, opened, show, showNewest } from "./dom.js";
import { fold } from "./fold.js";
import { Journal } from "./journal.js";
import { byUrgency, laneHead, laneList } from "./lanes.js";
import { decide, queue } from "./queue.js";
import { transcript } from "./transcript.js";
import { findUnknowns } from "./unknowns.js";
import { waterfall } from "./waterfall.js";
import { clock, describe } from "./words.js";

/**
 * @typedef {import("./api.js").Lane} Lane
 * @typedef {import("./api.js").Question} Question
 */

const POLL_MS = 1500;
const DRAW_MS = 60;

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const input = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (element(id));

const lanes = { all: /** @type {Lane[]} */ ([]), after: "", next: /** @type {string | null} */ (null) };
/** @type {Question[]} */
let pending = [];
/**
 * The open lane. `searched` says for which state of it `unknowns` were found.
 * @type {{ journal: Journal, summary?: Lane, unknowns: Question[], searched: string } | undefined}
 */
let open;
let selected = "";
/** @type {import("./api.js").CallReport | undefined} */
let report;
let [drawing, polling, round, deciding] = [0, 0, 0, false];

function redraw() {
  drawing ||= setTimeout(() => {
    drawing = 0;
    draw();
  }, DRAW_MS);
}

function draw() {
  const name = open?.journal.lane ?? "";
  const questions = [...pending, ...(open?.unknowns ?? [])];
  const others = lanes.all.filter(({ lane }) => lane !== name);
  document.title = questions.length > 0 ? `(${questions.length}) relane` : "relane";
  show(element("lanes"), ...laneList(lanes.all, input("filter").value, name, lanes));
  show(element("queue"), ...queue(questions, open?.summary ? [open.summary, ...others] : lanes.all, name));
  element("lane").hidden = !open;
  if (!open) return;
  const { journal, summary } = open;
  const state = fold(journal.shown);
  const scratch = journal.pinned === null && report?.call === selected ? report : undefined;
  show(element("lane-head"), ...laneHead(name, summary));
  drawSlider(journal, summary);
  showNewest(element("waterfall"), ...waterfall(state, name, selected));
  showNewest(element("transcript"), ...transcript(state, name));
  show(element("details"), ...details(name, selected, state.calls.get(selected), scratch));
}

/**
 * @param {Journal} journal
 * @param {Lane | undefined} summary
 */
function drawSlider({ first, last, oldest, pinned, shown, trouble }, summary) {
  const event = shown.at(-1);
  const where = event ? `event ${event.seq} at ${clock(event.at)}: ${describe(event)}` : "no event is loaded";
  const position = trouble || `${pinned === null ? "Now" : "The past"}, ${where}`;
  Object.assign(input("slider"), { min: first, max: last, value: pinned ?? last, ariaValueText: position });
  show(element("position"), position);
  element("lane").classList.toggle("past", pinned !== null);
  // A button that is really disabled would drop the keyboard's focus.
  element("earlier").ariaDisabled = `${first <= oldest}`;
  element("later").ariaDisabled = `${pinned === null || last >= (summary?.seq ?? 0)}`;
  element("now").ariaDisabled = `${pinned === null}`;
}

/** Asks for all that no stream tells. A newer round makes an older one's answers void. */
async function poll() {
  clearTimeout(polling);
  const mine = ++round;
  let trouble = "";
  try {
    const [listed, waiting] = await Promise.all([
      get(`v1/lanes?limit=1000&after=${encodeURIComponent(lanes.after)}`),
      get("v1/pending?limit=1000"),
    ]);
    if (mine !== round) return;
    [lanes.all, lanes.next, pending] = [listed.lanes, listed.next, waiting.pending];
    element("inspector").hidden = false;
    if (!open && lanes.all.length > 0) location.replace(address(byUrgency(lanes.all)[0].lane));
    await pollOpenLane(() => mine === round);
  } catch (error) {
    if (mine !== round) return;
    if (error instanceof Problem && error.status === 401)
      return signOut("The daemon does not accept that token.");
    const why =
      error instanceof Problem ? `The daemon says: ${error.message}.` : "The daemon does not answer.";
    trouble = `${why} What you see may be out of date. Trying again…`;
  }
  if (mine !== round) return;
  show(element("connection"), trouble || "Connected");
  element("connection").className = trouble ? "badge bad" : "quiet";
  redraw();
  polling = setTimeout(poll, POLL_MS);
}

/** @param {() => boolean} isCurrent */
async function pollOpenLane(isCurrent) {
  const view = open;
  if (!view) return;
  const { lane, events } = view.journal;
  try {
    const summary = await get(lanePath(lane));
    if (!isCurrent()) return;
    view.summary = summary;
    redraw();
    const call = fold(events).calls.get(selected);
    if (call?.run.id && !call.end) {
      const { results } = await get(`${lanePath(lane)}/runs/${call.run.id}`);
      report = withNested(results).find((result) => result.call === call.id);
    }
    // The count alone would miss one unknown taking another's place.
    const change = events.findLast((event) => event.outcome === "unknown" || event.type === "note_added");
    const searched = `${summary.unknown} ${change?.seq}`;
    if (searched === view.searched) return;
    const unknowns = await findUnknowns(summary);
    if (isCurrent()) Object.assign(view, { unknowns, searched });
  } catch (error) {
    // The journal reports a lane that is missing or damaged.
    if (!(error instanceof Problem)) throw error;
  }
}

/** Follows the address, which holds the lane and the call so that links and the Back button work. */
function navigate() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  // Form decoding would turn a token's "+" into a space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (given !== null) {
    token.set(given);
    wanted.delete("token");
    history.replaceState(null, "", `${location.pathname}${wanted.size > 0 ? `#${wanted}` : ""}`);
    // The token may be another account's.
    if (round > 0) return location.reload();
  }
  if (!token.get()) return signOut("");
  [element("sign-in").hidden, element("sign-out").hidden] = [true, false];
  const lane = wanted.get("lane");
  selected = wanted.get("call") ?? "";
  if (lane !== open?.journal.lane) {
    open?.journal.close();
    opened.texts.clear();
    opened.pages.clear();
    open = lane ? { journal: new Journal(lane, redraw), unknowns: [], searched: "" } : undefined;
  }
  if (open) draw();
  poll();
}

/** @param {string} why */
function signOut(why) {
  token.forget();
  clearTimeout(polling);
  round++;
  open?.journal.close();
  [open, report, pending, lanes.all, lanes.after] = [undefined, undefined, [], [], ""];
  for (const id of ["connection", "verdict", "lanes", "queue", "waterfall", "transcript", "details"])
    show(element(id));
  [element("inspector").hidden, element("sign-out").hidden, element("sign-in").hidden] = [true, true, false];
  show(element("refusal"), why);
  element("token").focus();
}

/**
 * @param {HTMLElement} card
 * @param {string} verdict
 */
async function submit(card, verdict) {
  deciding = true;
  const { done, message } = await decide(card, verdict);
  deciding = false;
  show(element("verdict"), message);
  element("verdict").className = done ? "good" : "bad";
  element("verdict").scrollIntoView({ block: "nearest" });
  // Not to the next card's button, where a second Enter would decide that too.
  if (done) element("queue-title").focus();
  poll();
}

/** @param {string} job */
async function killJob(job) {
  const failure = await post(`v1/jobs/${job}/kill`, {}).catch((/** @type {Error} */ error) => error);
  show(element("verdict"), failure ? `The job may not be killed: ${failure.message}.` : "The job has ended.");
  element("verdict").className = failure ? "bad" : "good";
  poll();
}

/** @type {Record<string, () => void>} */
const BUTTONS = {
  skip: () => element("queue-title").focus(),
  "sign-out": () => signOut(""),
  earlier: () => open?.journal.earlier(),
  later: () => open?.journal.later(open.summary?.seq ?? 0),
  now: () => open?.journal.now(),
};

document.addEventListener("click", ({ target, detail }) => {
  const button = target instanceof Element && target.closest("button");
  if (!button || button.ariaDisabled === "true") return;
  const { verdict, unfold, list, page, seq, lanesAfter, kill } = button.dataset;
  const card = button.closest("li");
  // The second half of a double click could land on the card that has moved up.
  if (verdict && card && detail < 2 && !deciding) submit(card, verdict);
  if (kill && detail < 2) killJob(kill);
  if (unfold) opened.texts.add(unfold);
  if (list) opened.pages.set(list, Number(page));
  if (seq) open?.journal.pin(Number(seq));
  if (lanesAfter !== undefined) {
    lanes.after = lanesAfter;
    poll();
  }
  BUTTONS[button.id]?.();
  redraw();
});

element("waterfall").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const rows = [.../** @type {NodeListOf<HTMLElement>} */ (element("waterfall").querySelectorAll("a.row"))];
  rows[rows.findIndex((row) => row === event.target) + step]?.focus();
});

element("slider").addEventListener("input", () => {
  open?.journal.pin(input("slider").valueAsNumber);
  redraw();
});

element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(input("token").value);
  input("token").value = "";
  navigate();
});

element("filter").addEventListener("input", redraw);
addEventListener("hashchange", navigate);
navigate();
