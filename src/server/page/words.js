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
 * Characters that hide or reorder text are spelt out, so that a command reads as it will run.
 * @param {unknown} value
 */
export function json(value, indent = 2) {
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = JSON.stringify(value, null, indent) ?? "";
  return text.replace(/\p{Cf}/gu, (hidden) => hidden.split("").map(escape).join(""));
}

/** @param {{ content?: { text?: string, media_type?: string }[] }} [output] */
export function outputText(output) {
  return (output?.content ?? []).map((part) => part.text ?? `[${part.media_type}]`).join("\n");
}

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
      return `Rule ${event.rule.number} (${event.rule.text}) says ${event.rule.then}${also(event.rule.error)}`;
    case "approval_requested": {
      const until = event.deadline ? ` by ${clock(event.deadline)}` : "";
      return `Needs approval${until}${event.repeats ? `, as it repeats the unknown ${event.repeats}` : ""}`;
    }
    case "call_prepared":
      return event.args ? "A hook changed the arguments" : "Passed the hooks";
    case "call_decided":
      return `${decided(event.verdict)}${event.by ? ` by ${event.by}` : ""}${also(event.note)}`;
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
    case "job_ended": {
      const { how, code, signal } = event.ending;
      return `The background job ended (${[spaced(how), code ?? signal].join(" ").trim()})`;
    }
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
      return `Spent ${count(event.usage.input_tokens + event.usage.output_tokens, "token")}`;
    case "call_placed":
      return "Placed in the transcript";
    case "note_added":
      return "Added a note for the model";
    default:
      return spaced(event.type).replace(/^./, (letter) => letter.toUpperCase());
  }
}
