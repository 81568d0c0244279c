// How values and events read to a person.

/** @type {Record<string, string>} */
const VERDICTS = {
  approve: "Approved",
  deny: "Denied",
  succeeded: "Resolved as succeeded",
  failed: "Resolved as failed",
  retry: "Sent to run again",
};

/** @param {string} name */
export const spaced = (name) => name.replaceAll("_", " ");

/** @param {string} verdict */
export const decided = (verdict) => VERDICTS[verdict] ?? verdict;

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Tokens, and their cost if the model has a price. Empty if there are none.
 * @param {import("./api.js").Usage | null | undefined} usage
 */
export function spent(usage) {
  const tokens = usage ? usage.input_tokens + usage.output_tokens : 0;
  const digits = { minimumFractionDigits: 2, maximumFractionDigits: 6 };
  const cost = usage?.cost_nanos && (usage.cost_nanos / 1e9).toLocaleString("en", digits);
  return tokens > 0 ? `${count(tokens, "token")}${cost ? `, at a cost of ${cost}` : ""}` : "";
}

/** @param {import("./api.js").Rule} rule */
export const ruling = ({ number, text, then, error }) =>
  `Rule ${number} (${text}) says ${then}${error ? `: ${error}` : ""}`;

/** @param {{ how: string, code?: number, signal?: number }} ending */
export const jobEnding = ({ how, code, signal }) => [spaced(how), code ?? signal].join(" ").trim();

/**
 * Local time, with the date unless it is today's.
 * @param {string} at
 */
export function clock(at) {
  const date = new Date(at);
  const time = date.toTimeString().slice(0, 8);
  return date.toDateString() === new Date().toDateString() ? time : `${date.toLocaleDateString()} ${time}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** @param {import("./api.js").LaneEvent} event */
export function describe(event) {
  const also = (/** @type {string | undefined} */ text) => (text ? `: ${text}` : "");
  switch (event.type) {
    case "call_judged":
      if (!event.rule) return "No rule matches it any more";
      return ruling(event.rule);
    case "approval_requested": {
      const until = event.deadline ? ` by ${clock(event.deadline)}` : "";
      return `Needs approval${until}${event.repeats ? `, as it repeats the unknown ${event.repeats}` : ""}`;
    }
    case "call_prepared":
      return "args" in event ? "A hook changed the arguments" : "Passed the hooks";
    case "call_edited":
      return "A person changed the arguments";
    case "call_decided":
      return `${decided(event.verdict)} by ${event.by}`;
    case "call_started": {
      const kind = event.background
        ? "as a background job"
        : event.program
          ? "in its program"
          : event.supervisor && "detached";
      const traits = [event.replay === "safe" && "safe to replay", kind].filter(Boolean).join(", ");
      return `Attempt ${event.attempt} started${traits && ` (${traits})`}`;
    }
    case "call_detached":
      return "Detached, so it outlives relane";
    case "attach_started":
      return "A new process looks for the attempt, to go on with it";
    case "call_deferred":
      return `Waits for its result${event.unconfirmed ? ", though its handover was interrupted" : ""}`;
    case "result_received":
      return `Got its result from ${event.by}`;
    case "job_ended":
      return `The background job ended (${jobEnding(event.ending)})`;
    case "call_interrupted":
      return `Interrupted (${spaced(event.reason)})${also(event.detail)}`;
    case "probe_started":
      return "Asked the probe";
    case "probe_answered":
      if (event.happened === null) return `The probe could not tell${also(event.error)}`;
      return `The probe says that it ${event.happened ? "happened" : "did not happen"}`;
    case "call_held":
      return "Held for a person";
    case "nested_planned":
      return `Made ${count(event.calls.length, "call")}`;
    case "subagent_waiting":
      return event.waiting ? "Its subagent waits for a person" : "Its subagent goes on";
    case "call_waiting":
      if (!event.wait) return "No longer waits";
      if (event.wait.on === "program") return "Waits for its program to come back";
      return event.wait.holder
        ? `Waits for call ${event.wait.holder}, which has its key`
        : `Waits for its tool, which is away${also(event.wait.why)}`;
    case "retry_scheduled":
      return `To be tried again at ${clock(event.retry_at)}${also(event.why)}`;
    case "key_freed":
      return `Its key was freed by ${event.by}${also(event.reason)}`;
    case "call_finished": {
      const holder = event.holder ? `, because of call ${event.holder}` : "";
      return `Outcome: ${spaced(event.outcome)}${event.reason ? ` (${spaced(event.reason)})` : ""}${holder}`;
    }
    case "usage_recorded":
      return `Spent ${spent(event.usage)}`;
    case "call_placed":
      return "Placed in the transcript";
    case "note_added":
      return "Added a note for the model";
    default:
      return spaced(event.type).replace(/^./, (letter) => letter.toUpperCase());
  }
}
