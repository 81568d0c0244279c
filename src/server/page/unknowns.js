// Finds a lane's unresolved unknowns. The API only counts them, and they may be older than the loaded events.

import { get, lanePath, withNested } from "./api.js";

/** @typedef {import("./api.js").Question} Question */

/** How many events before the end the search starts. Most unknowns are recent. */
const RECENT = 3000;

/** @param {import("./api.js").CallReport} call */
function isUnresolved({ outcome, decisions = [] }) {
  return outcome === "unknown" && !decisions.some(({ verdict }) => ["succeeded", "failed"].includes(verdict));
}

/**
 * @param {import("./api.js").Lane} summary
 * @returns {Promise<Question[]>}
 */
export async function findUnknowns({ lane, unknown, seq }) {
  /** @type {Map<string, Question>} */
  const found = new Map();
  for (const start of new Set([Math.max(seq - RECENT, 0), 0])) {
    for (let after = `${start}`; after && found.size < unknown; ) {
      const { runs, next } = await get(`${lanePath(lane)}/runs?after=${after}`);
      const calls = withNested(runs.flatMap((/** @type {{ results: unknown[] }} */ run) => run.results));
      for (const report of calls.filter(isUnresolved)) {
        const { call, tool, args, reason, text, memos, attempts, finished_at } = report;
        found.set(call, {
          lane,
          call,
          tool,
          args,
          reason,
          text,
          memos,
          attempt: attempts,
          since: finished_at,
          needs: "unknown",
        });
      }
      after = next;
    }
  }
  return [...found.values()];
}
