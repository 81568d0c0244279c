// Holds the page's state, keeps it fresh, and connects the controls to it.

import { abilities, act, tell } from "./actions.js";
import { Problem, get, token } from "./api.js";
import { address, element, input, show } from "./dom.js";
import { OpenLane } from "./lane.js";
import { awayList, laneList, scheduleList } from "./lanes.js";
import { drawQueue, fetchQueue, forgetQueue, settle, showMore, waitingCount } from "./queue.js";
import { Search } from "./search.js";
import { isMisaimed, steadily } from "./steady.js";
import { unfolded } from "./text.js";

const POLL_MS = 1500;
/** For a lane that is at work, so that a model's text shows as it comes. */
const BUSY_POLL_MS = 300;
const SETTINGS_POLL_MS = 10_000;

/** @type {import("./lanes.js").LanePage} */
let lanes = { lanes: [], next: null, after: "", filter: "" };
let lanesAfter = "";
/** @type {{ away: Record<string, string>, schedules: import("./lanes.js").Schedule[], at: number }} */
let settings = { away: {}, schedules: [], at: 0 };
/** @type {OpenLane | undefined} */
let open;
/** @type {Search | undefined} */
let search;

function draw() {
  if (element("inspector").hidden) return;
  steadily(() => {
    show(element("lanes"), ...laneList(lanes, open?.name ?? ""));
    show(element("away"), ...awayList(settings.away));
    show(element("schedules"), ...scheduleList(settings.schedules));
    drawQueue();
    show(element("found"), ...(search?.view() ?? []));
    element("lane").hidden = !open;
    open?.draw();
  });
  document.title = waitingCount() > 0 ? `(${waitingCount()}) relane` : "relane";
}

/**
 * Repeats `work`, one at a time, and never more than a quarter of the time. Gives the function that has it run now.
 * @param {() => Promise<void>} work
 * @param {() => number} pause
 */
function repeat(work, pause) {
  let [timer, isRunning, isWanted] = [0, false, false];
  return async function now() {
    isWanted = isRunning;
    if (isRunning || !token.get()) return;
    clearTimeout(timer);
    isRunning = true;
    const began = Date.now();
    await work().catch(showTrouble);
    isRunning = false;
    draw();
    timer = setTimeout(now, isWanted ? 0 : Math.max(pause(), Math.min(3 * (Date.now() - began), 10_000)));
  };
}

/** @param {unknown} error */
function showTrouble(error) {
  if (error instanceof Problem && error.status === 401)
    return signOut("The daemon does not accept that token.");
  const why = error instanceof Problem ? `The daemon says: ${error.message}.` : "The daemon does not answer.";
  steadily(() => show(element("connection"), `${why} What you see may be out of date. Trying again…`));
  element("connection").className = "badge bad";
}

async function fetchSettings() {
  if (Date.now() - settings.at < SETTINGS_POLL_MS) return;
  const [{ tools, away }, { schedules }] = await Promise.all([get("v1/tools"), get("v1/schedules")]);
  const probed = tools.filter((/** @type {{ probe: boolean }} */ tool) => tool.probe);
  abilities.probed = new Set(probed.map((/** @type {{ name: string }} */ tool) => tool.name));
  settings = { away, schedules, at: Date.now() };
}

const pollAll = repeat(
  async () => {
    const [after, filter, asker] = [lanesAfter, input("filter").value.trim(), token.get()];
    const [page, takeQueue] = await Promise.all([
      get("v1/lanes", { order: "urgency", q: filter, after }),
      fetchQueue(open?.call ?? ""),
      fetchSettings(),
    ]);
    if (asker !== token.get()) return;
    lanes = { ...page, after, filter };
    takeQueue();
    element("inspector").hidden = false;
    steadily(() => show(element("connection"), "Connected"));
    element("connection").className = "quiet";
    if (!location.hash && lanes.lanes.length > 0) location.replace(address(lanes.lanes[0].lane));
  },
  () => POLL_MS,
);

const pollLane = repeat(
  async () => open?.refresh(),
  () => (open?.timeline?.summary.status === "running" || open?.isCurrent === false ? BUSY_POLL_MS : POLL_MS),
);

function refresh() {
  draw();
  pollAll();
  pollLane();
}

/** Follows the address, which holds the lane and the call so that links and the Back button work. */
async function navigate() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  // Form decoding would turn a token's "+" into a space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (given !== null) {
    token.set(given);
    wanted.delete("token");
    history.replaceState(null, "", `${location.pathname}${wanted.size > 0 ? `#${wanted}` : ""}`);
    // The token may be another account's.
    if (!element("inspector").hidden) return location.reload();
  }
  if (!token.get()) return signOut("");
  [element("sign-in").hidden, element("sign-out").hidden] = [true, false];
  const [lane, call] = [wanted.get("lane"), wanted.get("call") ?? ""];
  if (call && !lane) {
    const found = await get(`v1/calls/${encodeURIComponent(call)}`).catch((error) =>
      tell(error.message, false),
    );
    if (found) return location.replace(address(found.lane, call));
  }
  const wasOpen = open;
  if (lane !== open?.name) open = lane ? new OpenLane(lane) : undefined;
  open?.choose(call);
  refresh();
  if (wasOpen && open !== wasOpen && !call)
    steadily(() => element("lane-head").scrollIntoView({ block: "nearest" }));
}

/** @param {string} why */
function signOut(why) {
  token.forget();
  search?.close();
  forgetQueue();
  [open, search, lanes.lanes, lanesAfter, settings] = [
    undefined,
    undefined,
    [],
    "",
    { away: {}, schedules: [], at: 0 },
  ];
  draw();
  for (const id of ["connection", "verdict", "lane-head", "lane-work", "waterfall", "transcript", "details"])
    show(element(id));
  [element("inspector").hidden, element("sign-out").hidden, element("sign-in").hidden] = [true, true, false];
  show(element("refusal"), why);
  element("token").focus();
}

/**
 * @param {HTMLElement} button
 * @param {MouseEvent} click
 */
async function press(button, click) {
  if (isMisaimed(button, click))
    return tell("Nothing was done, since the page had just moved. Look again.", false);
  const card = /** @type {HTMLElement | null} */ (button.closest(".card"))?.dataset.key;
  const done = await act(button);
  if (done && card) settle(card, done);
  refresh();
}

/** @type {Record<string, () => void>} By a button's id, or its `data-go`. */
const MOVES = {
  skip: () => element("queue-title").focus(),
  "sign-out": () => signOut(""),
  earlier: () => open?.earlier(),
  later: () => open?.later(),
  now: () => open?.now(),
  "more-cards": showMore,
  "search-on": () => search?.more(),
  "close-search": () => {
    search?.close();
    search = undefined;
  },
};

document.addEventListener("click", (click) => {
  const control = click.target instanceof Element && click.target.closest("button, a");
  if (!(control instanceof HTMLElement) || control.ariaDisabled === "true") return;
  const { path, unfold, fold, seq, go, card, lanesAfter: after } = control.dataset;
  if (path) return press(control, click);
  if (card) {
    const its = element("queue").querySelector(`.card[data-key*="${card}"]`);
    return its instanceof HTMLElement && steadily(() => its.focus());
  }
  // A link to where the address already is makes no `hashchange`.
  if (control instanceof HTMLAnchorElement) return control.hash === location.hash && navigate();
  if (unfold) unfolded.add(unfold);
  if (fold) unfolded.delete(fold);
  if (seq) open?.pin(Number(seq));
  lanesAfter = after ?? lanesAfter;
  MOVES[go ?? control.id]?.();
  return refresh();
});

element("waterfall").addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const rows = [.../** @type {NodeListOf<HTMLElement>} */ (element("waterfall").querySelectorAll("a.row"))];
  rows[rows.findIndex((row) => row === event.target) + step]?.focus();
});

element("slider").addEventListener("input", () => {
  open?.pin(input("slider").valueAsNumber);
  pollLane();
});

element("filter").addEventListener("input", () => {
  lanesAfter = "";
  pollAll();
});

element("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = [...new FormData(/** @type {HTMLFormElement} */ (element("search")))];
  search?.close();
  search = new Search(Object.fromEntries(fields.map(([name, value]) => [name, `${value}`.trim()])), draw);
  draw();
});

element("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(input("token").value);
  input("token").value = "";
  navigate();
});

addEventListener("hashchange", navigate);
navigate();
