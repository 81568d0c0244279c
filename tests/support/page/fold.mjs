// Checks the page's fold of a lane's events against the server's, after each commit.
// Standard input has { events, reports }, where each report is what `replay --at` gives.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { fold } from "../../../src/server/page/fold.js";

/** What the page may call a call that the server reports so. The page tells more stages apart. */
function statusesFor(call) {
  if (call.outcome === "unknown") return ["unknown", "resolved"];
  if (call.outcome) return [call.outcome.replace("_", " ")];
  if (call.needs) return [{ approval: "needs approval", resolution: "held" }[call.needs]];
  if (call.subagent_waits) return ["waiting"];
  if (call.waits_for?.on === "retry") return ["waits to retry"];
  if (call.waits_for) return [`waits for its ${call.waits_for.on}`];
  if (call.deferred) return ["deferred"];
  return {
    planned: ["planned", "decided"],
    effect_pending: call.reason ? ["interrupted", "probing", "decided"] : ["running"],
  }[call.state];
}

const withNested = (call) => [call, ...(call.nested ?? []).flatMap(withNested)];

const { events, reports } = JSON.parse(readFileSync(0, "utf8"));
const seen = new Set();
for (const report of reports) {
  const page = fold(events.slice(0, report.seq));
  for (const call of report.unfinished.flatMap((run) => run.results).flatMap(withNested)) {
    const { status, args } = page.calls.get(call.call);
    assert.ok(statusesFor(call).includes(status), `at ${report.seq}, ${status} is ${JSON.stringify(call)}`);
    assert.deepEqual(args, call.args);
    seen.add(status);
  }
}
console.log([...seen].sort().join(", "));
