// Restate: one invocation per lane, one ctx.run per model step and per tool call. `run` starts the server.
import { once } from "node:events";
import { createServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import { createEndpointHandler, RestatePromise, service } from "@restatedev/restate-sdk";
import { emit, execute, job, lanes, plan, summary, version } from "./workload.mjs";

const [ingress, admin, , endpoint] = job.ports.map((port) => `http://127.0.0.1:${port}`);

/** @param {{ run: <T>(name: string, action: () => T) => Promise<Awaited<T>> }} ctx */
async function conversation(ctx) {
  const results = [];
  for (let turn = 0; ; turn++) {
    const calls = await ctx.run("model", () => plan(turn));
    if (calls.length === 0) return summary(results);
    results.push(...(await RestatePromise.all(calls.map(({ name }) => ctx.run(name, () => execute(name))))));
  }
}

/**
 * @param {string} url
 * @param {object} body
 * @param {Record<string, string>} [headers]
 */
async function post(url, body, headers) {
  const response = await fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${url}: ${response.status} ${await response.text()}`);
  return response.json();
}

/** @param {() => Promise<unknown>} request */
async function whenReady(request) {
  for (let attempt = 0; ; attempt++) {
    try {
      return await request();
    } catch (error) {
      if (attempt === 600) throw error;
      await sleep(50);
    }
  }
}

const agent = service({ name: "agent", handlers: { conversation, ping: async () => true } });
await once(
  createServer(createEndpointHandler({ services: [agent] })).listen(job.ports[3], "127.0.0.1"),
  "listening",
);
if (!job.resume) {
  await whenReady(() => post(`${admin}/deployments`, { uri: endpoint }));
  // Partitions come up after the ports do: wait for those that the lanes may land on.
  await Promise.all(Array.from({ length: 100 }, () => whenReady(() => post(`${ingress}/agent/ping`, {}))));
}

// After a restart the same idempotency key attaches to the unfinished invocation.
/** @param {number} lane */
const runLane = (lane) => post(`${ingress}/agent/conversation`, {}, { "idempotency-key": `lane-${lane}` });

emit("start", {
  version: `${version("@restatedev/restate-server")} (sdk ${version("@restatedev/restate-sdk")})`,
  fsync: "per group commit (RocksDB log WAL)",
});
emit("done", { summaries: await Promise.all(lanes.map(runLane)) });
process.exit(0);
