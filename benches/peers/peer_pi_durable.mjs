// pi-durable: one Harness on SQLite, one conversation per lane, the faux provider as the model.
import { BACKGROUND_CONTEXT as context } from "@earendil-works/chord/context";
import { createModels } from "@earendil-works/pi-ai/models";
import { fauxAssistantMessage, fauxProvider, fauxToolCall } from "@earendil-works/pi-ai/providers/faux";
import { createRegistry, defineExtension, defineTool, Harness } from "@earendil-works/pi-durable";
import { SqliteStorage } from "@earendil-works/pi-durable/storage/sqlite";
import { openNodeSqliteDatabase } from "@earendil-works/pi-durable/storage/sqlite/node";
import { obj, str } from "@earendil-works/pi-schema";
import { emit, execute, job, lanes, plan, summary, version } from "./workload.mjs";

/** @type {import("./workload.mjs").Summary[]} */
const summaries = [];

/** @param {{ messages: { role: string, content: { text: string }[] }[] }} request */
function model({ messages }) {
  const results = messages.filter((message) => message.role === "toolResult");
  const calls = plan(results.length / job.batch.length);
  if (calls.length > 0) {
    const blocks = calls.map(({ id, name, args }) => fauxToolCall(name, args, { id }));
    return fauxAssistantMessage(blocks, { stopReason: "toolUse" });
  }
  summaries.push(summary(results.map(({ content }) => content.map((block) => block.text).join(""))));
  return fauxAssistantMessage("done");
}

// Whole-block streaming and an endless context window keep token simulation and compaction out of the timing.
const faux = fauxProvider({
  models: [{ id: "script", contextWindow: 1e9 }],
  tokenSize: { min: 1e3, max: 1e3 },
});
faux.setResponses(Array(job.lanes * (job.turns + 1)).fill(model));
const models = createModels();
models.setProvider(faux.provider);

const tools = [...new Set(job.batch)].map((name) =>
  defineTool({
    name,
    description: name,
    parameters: obj({ text: str() }),
    ...(name === "read" && { replay: "safe" }),
    execute: async () => ({ output: [{ type: "text", text: await execute(name) }] }),
  }),
);
const registry = createRegistry();
registry.install(defineExtension({ name: "workload", tools }));

const database = await openNodeSqliteDatabase(`${job.data}/pi.sqlite`);
if (!job.defaults) await database.exec("PRAGMA synchronous = FULL");
const harness = await Harness.open(await SqliteStorage.open(database), { models, registry }, context);

/** @param {number} lane */
async function runLane(lane) {
  const agent = { model: { provider: "faux", modelId: "script" } };
  const conversation =
    lane === 0
      ? await harness.root(context, { agent })
      : await harness.createConversation({ ownership: { kind: "ownerless" }, agent }, context);
  // After a restart the same requestId finds the unfinished submission.
  const submission = await conversation.submit(
    { type: "input", content: "go", requestId: `lane-${lane}` },
    context,
  );
  await submission.wait(context);
}

emit("start", {
  version: version("@earendil-works/pi-durable"),
  fsync: job.defaults
    ? "not per commit (SQLite WAL, synchronous=NORMAL)"
    : "per commit (SQLite WAL, synchronous=FULL)",
});
await Promise.all(lanes.map(runLane));
emit("done", { summaries });
await harness.close(context);
