// Folds events into calls and a transcript. They may start anywhere, and unknown types are ignored.

import { describe, outputText, spaced } from "./words.js";

/**
 * @typedef {import("./api.js").LaneEvent} LaneEvent
 * @typedef {{ id: string, tool: string, args?: unknown, status: string, events: LaneEvent[],
 *   nested: Call[], run: Run, end?: LaneEvent }} Call
 * @typedef {{ id: string, title: string, status: string, calls: Call[], events: LaneEvent[] }} Run
 * @typedef {{ seq: number, at: string, who: string, text: string, call?: Call }} Entry
 * @typedef {{ runs: Map<string, Run>, calls: Map<string, Call>, transcript: Entry[] }} State
 */

/** @type {Record<string, string>} */
const STATUS_AFTER = {
  approval_requested: "needs approval",
  call_started: "running",
  call_deferred: "deferred",
  call_interrupted: "interrupted",
  probe_started: "probing",
  probe_answered: "interrupted",
  call_held: "held",
  retry_scheduled: "waits to retry",
};

/** @param {LaneEvent[]} events */
export function fold(events) {
  const folder = new Folder();
  for (const event of events) {
    if (event.call) folder.aboutCall(event);
    else if (event.run) folder.aboutRun(event);
  }
  return folder.state;
}

class Folder {
  /** @type {State} */
  state = { runs: new Map(), calls: new Map(), transcript: [] };
  /** @type {Entry | undefined} The model's text since its request began. */
  #answer;

  /** @param {LaneEvent} event */
  aboutRun(event) {
    const run = this.#run(event.run);
    run.events.push(event);
    switch (event.type) {
      case "run_submitted":
        run.title = event.task ? `Agent ${event.task.agent}` : "Batch";
        run.status = "queued";
        break;
      case "run_started":
        run.status = "running";
        break;
      case "batch_planned":
        run.calls.push(...this.#plan(event, run));
        break;
      case "batch_resumed":
        this.#say(event, "relane", "A new process took over the batch.");
        break;
      case "message_added":
        this.#say(event, spaced(event.source), event.text);
        break;
      case "text_delta":
        this.#answer ??= this.#say(event, "model", "");
        this.#answer.text += event.text;
        break;
      case "response_stored":
        this.#answer = undefined;
        if (event.warning) this.#say(event, "relane", event.warning);
        break;
      case "tool_withheld":
        this.#say(event, "relane", `The provider refuses the tool ${event.tool}, so it is left out.`);
        break;
      case "sample_discarded":
        this.state.transcript = this.state.transcript.filter((entry) => entry !== this.#answer);
        this.#answer = undefined;
        this.#say(event, "relane", `A request to the model had no response: ${event.error ?? event.why}`);
        break;
      case "compacted":
        this.#say(event, "relane", `The conversation was compacted.\n${event.lead ?? ""}`);
        break;
      case "run_ended": {
        const { status, message, bound } = event.ending;
        run.status = status;
        const why = message ?? (bound && spaced(bound));
        this.#say(event, "relane", `The run ended: ${status}${why ? ` (${why})` : ""}.`);
      }
    }
  }

  /** @param {LaneEvent} event */
  aboutCall(event) {
    const call = this.state.calls.get(event.call) ?? this.#plannedEarlier(event.call);
    call.events.push(event);
    call.run.events.push(event);
    call.status = STATUS_AFTER[event.type] ?? call.status;
    switch (event.type) {
      case "call_prepared":
        call.args = event.args ?? call.args;
        break;
      case "nested_planned":
        call.nested.push(...this.#plan(event, call.run));
        break;
      case "subagent_waiting":
        call.status = event.waiting ? "waiting" : "running";
        break;
      case "call_waiting":
        if (event.wait) call.status = `waits for its ${event.wait.on}`;
        else
          call.status = call.events.some(({ type }) => type === "call_started") ? "interrupted" : "planned";
        break;
      case "result_received":
        if (call.status === "deferred" || call.status === "held") call.status = "result received";
        break;
      case "job_ended":
        this.#say(event, "relane", `${describe(event)}: ${call.id}`);
        break;
      case "call_decided":
        call.status = call.end ? "resolved" : "decided";
        break;
      case "call_finished":
        [call.end, call.status] = [event, spaced(event.outcome)];
        break;
      case "call_placed":
        this.#say(event, "result", outputText(call.end?.output)).call = call;
    }
  }

  /** @param {string} id */
  #run(id) {
    const run = this.state.runs.get(id) ?? { id, title: "Begun earlier", status: "", calls: [], events: [] };
    this.state.runs.set(id, run);
    return run;
  }

  /**
   * @param {LaneEvent} event
   * @param {Run} run
   * @returns {Call[]}
   */
  #plan(event, run) {
    return event.calls.map((/** @type {import("./api.js").CallReport} */ { call: id, tool, args }) => {
      const call = { id, tool, args, status: "planned", events: [], nested: [], run };
      this.state.calls.set(id, call);
      return call;
    });
  }

  /** @param {string} id */
  #plannedEarlier(id) {
    // Only its plan says which run it belongs to.
    const run = this.#run("");
    /** @type {Call} */
    const call = { id, tool: "(earlier call)", status: "", events: [], nested: [], run };
    this.state.calls.set(id, call);
    run.calls.push(call);
    return call;
  }

  /**
   * @param {LaneEvent} event
   * @param {string} who
   * @param {string} text
   */
  #say({ seq, at }, who, text) {
    /** @type {Entry} */
    const entry = { seq, at, who, text };
    this.state.transcript.push(entry);
    return entry;
  }
}
