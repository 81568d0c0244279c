// A decision is about what the person saw.

import assert from "node:assert/strict";

import { DESKTOP, PHONE, bash, button, card, noting, refreshed, runAll, sees, until } from "./harness.mjs";

const SETTINGS = `
  [tools.dies]
  command = ["sh", "-c", "echo died >> ledger; seq 200; kill -9 $$"]
  on_unknown = "hold"
  [tools.fetch]
  command = ["sh", "-c", "echo fetch >> ledger; sh gate never"]
  replay = "safe"`;

const centreOf = async (locator) => {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
};

async function aStaleTabSettlesNothing(site) {
  await site.serve();
  await site.run("main", [{ tool: "dies" }]);
  const [fresh, stale] = [await site.visit({}), await site.visit({}, PHONE)];
  await sees(stale, ".card pre", /^189\n.*\n200$/s);
  await stale.route("**/queue?*", () => {});
  await button(fresh, "Run it again").click();
  await sees(fresh, ".card", "in attempt 2");
  for (const label of ["Run it again", "It failed"]) {
    const [answer] = await Promise.all([stale.waitForResponse("**/resolve?*"), button(stale, label).click()]);
    assert.equal(answer.status(), 409);
    await sees(stale, "#verdict", /Nothing was done.*attempt 1/);
  }
  assert.equal(site.ledger().length, 2);
  assert.equal((await site.ask("/v1/pending")).pending[0].attempt, 2);
}

async function aSecondTapApprovesNothing(site) {
  await site.serve();
  for (const lane of ["a", "b", "c", "d"]) await site.run(lane, [noting(lane)], false);
  for (const [screen, lane] of [
    [DESKTOP, "a"],
    [PHONE, "b"],
  ]) {
    const page = await site.visit({ lane }, screen);
    const spot = await centreOf(button(card(page, `echo ${lane}`), "Approve"));
    await page.mouse.click(...spot);
    await sees(page, ".settled", new RegExp(`Approved: bash call \\w{26} in ${lane}`));
    await page.mouse.click(...spot);
    await refreshed(page);
  }
  assert.deepEqual(site.ledger(), ["a", "b"]);
}

async function aButtonThatTakesAnothersPlaceIsNotPressed(site) {
  await site.serve();
  for (const name of ["first", "second"]) await site.submit("main", [bash(`sh gate ${name}`)]);
  const page = await site.visit({ lane: "main" });
  await sees(page, "#lane-work", "Cancel all 2 runs");
  // A click in the instant of the change, which no test could time from outside.
  const clicked = page.locator("#lane-work").evaluate((list) => {
    const { MutationObserver, MouseEvent } = list.ownerDocument.defaultView;
    const first = list.querySelector("button");
    const { x, y, width, height } = first.getBoundingClientRect();
    const aim = { bubbles: true, detail: 1, clientX: x + width / 2, clientY: y + height / 2 };
    const click = () => list.querySelector("button").dispatchEvent(new MouseEvent("click", aim));
    return new Promise((done) =>
      new MutationObserver(() => done(click())).observe(list, { childList: true }),
    );
  });
  await refreshed(page, "timeline");
  site.write("first");
  await clicked;
  await sees(page, "#verdict", "the page had just moved");
  assert.equal((await site.ask("/v1/lanes/main")).status, "running");
}

async function cardsStayPut(site) {
  await site.serve();
  await site.run("open", [{ tool: "clock.now" }]);
  const names = ["one", "two", "three", "four"];
  const { results } = await site.run("batch", names.map(noting), false);
  const page = await site.visit({ lane: "open" });
  await card(page, "echo four").getByRole("textbox").fill("half a reas");
  assert.deepEqual(
    await page.locator(".card pre").allTextContents(),
    names.map((name) => `echo ${name} >> ledger`),
  );
  const approve = button(card(page, "echo four"), "Approve");
  await approve.hover();
  const place = await approve.boundingBox();
  await site.run("open", [noting("new")], false);
  await site.ask(`/v1/calls/${results[0].call}/deny`, {});
  await sees(page, ".card", "echo new");
  await sees(page, ".settled", "no longer waits");
  assert.deepEqual(await approve.boundingBox(), place);
  await page.locator("nav a", { hasText: "batch" }).click();
  await sees(page, "#lane-title", "batch");
  assert.deepEqual(await approve.boundingBox(), place);
  assert.equal(await card(page, "echo four").getByRole("textbox").inputValue(), "half a reas");
}

async function tabAndEnterDenyWhileAnotherDecisionIsUnderWay(site) {
  await site.serve();
  const settled = await site.submit("main", [noting("slow"), noting("denied")], false);
  const page = await site.visit({});
  const held = new Promise((take) => page.route("**/approve?*", take));
  await button(card(page, "slow"), "Approve").click();
  await card(page, "denied").getByRole("textbox").fill("not today");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await sees(page, "#verdict", "Denied");
  await page.locator(".settled:focus").waitFor();
  await (await held).continue();
  await sees(page, ".run", /completed.*1 not run/);
  assert.match((await settled()).results[1].text, /not today/);
  assert.deepEqual(site.ledger(), ["slow"]);
  await until(async () => (await page.locator(".settled, #verdict:not(:empty)").count()) === 0);
}

async function aScriptReadsAsItWillRunAndCanBeEdited(site) {
  await site.serve();
  const lines = Array.from({ length: 60 }, (_, line) => `echo "<b>line</b> ${line}"`);
  const settled = await site.submit("main", [bash([...lines, "rm\u00a0x \u202e\r"].join("\n"))], false);
  const page = await site.visit({}, PHONE);
  const script = page.locator(".card pre");
  assert.equal(await script.textContent(), [...lines, "rmU+00A0x U+202EU+000D"].join("\n"));
  assert.equal(await page.locator(".card mark").count(), 3);
  assert(
    await script.evaluate((it) => it.scrollHeight <= it.clientHeight && it.scrollWidth <= it.clientWidth),
  );
  assert((await button(page, "Approve").boundingBox()).height >= 44);

  await button(page, "Edit").click();
  for (const [args, said] of [
    ["echo", /not a JSON object/],
    ['{"command": 1}', /Nothing was done.*\/command/],
    ['{"command": "echo edited >> ledger"}', /Edited and approved/],
  ]) {
    await page.getByLabel("Arguments, as JSON").fill(args);
    await button(page, "Approve the edit").press("Enter");
    await sees(page, "#verdict", said);
  }
  await settled();
  assert.deepEqual(site.ledger(), ["edited"]);
  await page.locator("a.row", { hasText: /edited.*ok/ }).click();
  await sees(page, "#details", /Arguments before the edit.*line<\/b> 59/s);
  assert.equal(await page.locator("b").count(), 0);
}

async function aBackupSaysWhatAReleaseWouldStart(site) {
  await site.serve();
  await site.submit("main", { mode: "sequential", calls: [{ tool: "fetch" }, noting("next")] });
  await until(() => site.ledger().length === 1);
  site.relane("backup", "copy");
  await site.kill();
  await site.serve("copy");
  const page = await site.visit({});
  await sees(page, ".card", /it is in a backup.*fetch.*runs again.*echo next >> ledger starts/s);
  await sees(page, ".run", "held");
  assert.doesNotMatch(await page.locator("#waterfall").textContent(), /running/);
  await button(page, "Cancel its work").click();
  await sees(page, "#lane-head", "last run cancelled");
  assert.deepEqual(site.ledger(), ["fetch"]);
}

await runAll(SETTINGS, [
  aStaleTabSettlesNothing,
  aSecondTapApprovesNothing,
  aButtonThatTakesAnothersPlaceIsNotPressed,
  cardsStayPut,
  tabAndEnterDenyWhileAnotherDecisionIsUnderWay,
  aScriptReadsAsItWillRunAndCanBeEdited,
  aBackupSaysWhatAReleaseWouldStart,
]);
