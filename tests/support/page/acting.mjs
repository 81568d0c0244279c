// Running relane from the page.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";

import { PHONE, bash, button, card, runAll, sees, until } from "./harness.mjs";

/** A model that streams half of each answer, and the rest when it is told to. */
const answers = [];
const chunk = (delta, finish_reason = null) =>
  `data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`;
const model = createServer((request, answer) => {
  request.resume();
  answer.writeHead(200, { "Content-Type": "text/event-stream" }).write(chunk({ content: "<i>Half</i>" }));
  answers.push(() => answer.end(`${chunk({ content: " and whole." }, "stop")}data: [DONE]\n\n`));
});
await once(model.listen(0, "127.0.0.1"), "listening");

const SETTINGS = `
  [models.default]
  provider = "openai"
  name = "streams"
  base_url = "http://127.0.0.1:${model.address().port}/v1"
  price = { input = 1000, output = 1000 }
  [models.script]
  provider = "scripted"
  script = "script.toml"
  [agents.helper]
  model = "script"
  [tools.render]
  command = ["true"]
  deferred = true
  [tools.refund]
  command = ["sh", "-c", "echo refund >> ledger"]
  key = "order"
  [tools.charge]
  command = ["sh", "-c", "kill -9 $$"]
  probe = ["cat", "finding"]
  on_unknown = "hold"
  [tools.bash]
  detach = true
  [[rules]]
  tool = "bash"
  command = "echo *"
  then = "ask"
  [mcp.crm]
  command = ["false"]
  [schedules.nightly]
  cron = "0 3 1 1 *"
  prompt = "Tidy up"
  [tokens.vic]
  token_file = "vic"
  role = "viewer"`;

async function serve(site) {
  const call = '{ type = "tool_use", name = "bash", input = { command = "echo subagent >> ledger" } }';
  site.write("script.toml", `[[scenario]]\nmarker = "help"\nturns = [{ events = [${call}] }]`);
  site.write("vic", "hush-vic");
  await site.serve();
}

async function aPromptStreamsAndIsSteeredStoppedAndCancelled(site) {
  await serve(site);
  const page = await site.visit({ lane: ".." }, PHONE);
  const send = async (label, text) => {
    await page.getByLabel("Prompt").fill(text);
    await button(page, label).press("Enter");
    await until(async () => (await page.getByLabel("Prompt").inputValue()) === "");
  };
  await send("Send", "first");
  await sees(page, "#transcript li", /<i>Half<\/i>partial/);
  await send("Steer the running agent", "shorter");
  answers.shift()();
  await sees(page, "#transcript", /<i>Half<\/i> and whole.*steer.*shorter.*partial/s);
  await button(page, "Stop after this turn").press("Enter");
  await sees(page, "#lane-work", "Stopping");
  answers.shift()();
  await sees(page, "#transcript", /The run ended: \w+. It spent [\d,]+ tokens, at a cost of \d+\.\d+/);

  for (const text of ["second", "third"]) await send("Send", text);
  await button(page, "Cancel all 2 runs").press("Enter");
  await sees(page, "#lane-head", /idle.*last run cancelled.*at a cost of/);
  assert.equal(await page.locator("#lane:focus").count(), 1);
}

async function nestedCallsAndSubagentsHaveCards(site) {
  await serve(site);
  const script = { tool: "lua", args: { script: "return tools.bash({command = 'echo nested >> ledger'})" } };
  const settled = await site.submit("main", [
    script,
    { tool: "agent", args: { agent: "helper", prompt: "help" } },
  ]);
  const viewer = await site.visit({ lane: "main" }, PHONE, "hush-vic");
  await sees(viewer, ".card", /in main\/~\w+.*Rule 1.*echo subagent/s);
  await sees(viewer, "#queue", "a viewer's token");
  await sees(viewer, "#lane-work", "Unfinished");
  assert.equal(await viewer.locator("[data-path], textarea").count(), 0);

  const page = await site.visit({ lane: "main" });
  await sees(page, "a.row", /└ bash.*needs approval/);
  for (const which of ["echo nested", "echo subagent"]) await button(card(page, which), "Approve").click();
  await sees(page, ".run", "completed");
  assert.equal((await settled()).status, "completed");
  assert.deepEqual(site.ledger().sort(), ["nested", "subagent"]);
  await page.getByText("Open the subagent's lane").click();
  await sees(page, "#lane-head", "The call that started this subagent");
}

async function probesDeferredCallsJobsAndKeysAreWorked(site) {
  await serve(site);
  const refund = [{ tool: "refund", args: { order: 1 } }];
  const [holder] = (await site.run("keys", refund)).results;
  const [answered] = (await site.run("keys", refund)).results;
  await site.run("jobs", [{ tool: "bash", args: { command: "sh gate never", background: true } }]);
  await site.run("main", [{ tool: "render" }, { tool: "charge" }]);
  await site.submit("long", [bash("sh gate never")]);

  const page = await site.visit({ lane: "main" });
  await sees(page, "#away", "crm__*");
  await sees(page, "#schedules", /nightly.*Next at/s);
  await button(page, "Ask the probe").click();
  await sees(page, "#verdict", "settled nothing");
  site.write("finding", '{"happened": true}');
  await button(page, "Ask the probe").click();
  await sees(page, ".settled", "Resolved as succeeded by its probe");

  const submit = async (label, text, action) => {
    await page.getByLabel(label).fill(text);
    await button(page, action).press("Enter");
  };
  await page.locator("a.row", { hasText: "deferred" }).click();
  await submit("Its result", "film.mp4", "Complete");
  await sees(page, "#transcript", "film.mp4");

  await page.goto(`${site.url}/#lane=keys&call=${answered.call}`);
  await page.locator("#details a", { hasText: holder.call }).click();
  await submit("Reason to free its key", "two parcels", "Free its key");
  await sees(page, "#details", /key was freed by operator.*two parcels/);
  await site.run("keys", refund);
  assert.equal(site.ledger().length, 2);

  await page.goto(`${site.url}/#lane=jobs`);
  await button(page, "Kill").press("Enter");
  await sees(page, "a.row", "job killed");
  await page.goto(`${site.url}/#lane=long`);
  await sees(page, "a.row", /detached.*running/);
  await button(page, "Cancel").press("Enter");
  await sees(page, ".run", /cancelled.*1 unknown/);
}

await runAll(SETTINGS, [
  aPromptStreamsAndIsSteeredStoppedAndCancelled,
  nestedCallsAndSubagentsHaveCards,
  probesDeferredCallsJobsAndKeysAreWorked,
]);
model.close().closeAllConnections();
