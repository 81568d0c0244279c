// Trouble is never shown as calm, and any size reads whole.

import assert from "node:assert/strict";

import { DESKTOP, PHONE, bash, button, card, isInView, refreshed, runAll, sees, until } from "./harness.mjs";

const SETTINGS = `
  [agents.default]
  compaction = { keep_messages = 4 }
  [models.default]
  provider = "scripted"`;

const range = (length, from = 0) => Array.from({ length }, (_, index) => from + index);
/** A quick call whose argument is its number, and which fails if there is no such file. */
const numbered = (offset) => ({ tool: "read", args: { path: "gate", limit: offset } });
const numbers = async (page) =>
  (await page.locator("#waterfall a.row .name").allTextContents()).map((text) =>
    Number(/limit: (\d+)/.exec(text)[1]),
  );
const DIES = bash("kill -9 $$");

async function troubleComesFirstAmongManyLanes(site) {
  await site.serve();
  for (const start of range(24))
    await Promise.all(range(50, start * 50).map((it) => site.submit(`lane-${1000 + it}`, [numbered(1)])));
  await site.run("x-failed", [bash("false"), ...range(200, 1).map(numbered)]);
  for (const it of range(15, 10)) await site.run(`z-a-long-name-that-differs-only-at-its-end-${it}`, [DIES]);
  await until(async () => (await site.ask("/v1/lanes?order=urgency&limit=17")).lanes[16].status === "idle");

  for (const screen of [PHONE, DESKTOP]) {
    const page = await site.visit({}, screen);
    await sees(page, "#more-cards", "3 more wait");
    assert.equal(await page.title(), "(15) relane");
    const listed = await page.locator("nav li").allTextContents();
    assert.match(listed[0], /end-10idle1 unknown/);
    assert.match(listed[15], /x-failedidle1 failed/);
    assert(
      await page
        .locator("nav .name")
        .first()
        .evaluate((it) => it.scrollWidth <= it.clientWidth),
    );
    assert(await page.locator("html").evaluate((it) => it.scrollWidth <= it.clientWidth));
    await page.locator("#more-cards").click();
    await sees(page, ".card", "end-24");

    await page.locator("nav a", { hasText: "lane-1080" }).click();
    await sees(page, "#lane-title", "lane-1080");
    assert(await isInView(page.locator("#lane-title")));
    await page.locator("#filter").fill("LANE-2199 ");
    await sees(page, "nav li:only-child", "lane-2199");
    await page.goto(`${site.url}/#lane=x-failed`);
    await sees(page, ".run .bad", "1 failed");
    assert.equal(await page.locator(".run .good").count(), 0);
  }

  const page = await site.visit({ lane: "z-a-long-name-that-differs-only-at-its-end-10" });
  await button(card(page, "end-10"), "It failed").click();
  await sees(page, "a.row .bad", "resolved as failed");
  await sees(page, "#lane-head .bad", "1 failed");
}

async function everyCallHasItsRowInOrder(site) {
  await site.serve();
  const { results } = await site.run("main", range(1100, 1).map(numbered));
  for (const batch of range(43)) await site.run("main", range(10, 1101 + batch * 10).map(numbered));
  const page = await site.visit({ lane: "main" });
  await sees(page, "a.row", "limit: 1530");
  const read = await numbers(page);
  while (read[0] > 1) {
    await button(page.locator("#waterfall"), "Earlier rows").click();
    await sees(page, "#waterfall li:last-child", `limit: ${read[0] - 1},`);
    read.unshift(...(await numbers(page)));
  }
  assert.deepEqual(read, range(1530, 1));
  await page.locator("#later").click();
  await until(async () => (await numbers(page))[0] > 1);

  for (const screen of [DESKTOP, PHONE, { viewport: { width: 1100, height: 700 } }]) {
    const linked = await site.visit({ lane: "main", call: results[299].call }, screen);
    await sees(linked, "#details", /limit\s*300.*Output/s);
    await sees(linked, "a.row[aria-current]", "limit: 300,");
    assert(await isInView(linked.locator("#details h3")));
    await linked.locator("a.row", { hasText: "limit: 301," }).click();
    await sees(linked, "#details", results[300].call);
    assert(await isInView(linked.locator("#details h3")));
  }

  await page.getByRole("searchbox", { name: "Find a call" }).fill("limit 1099");
  await page.keyboard.press("Enter");
  await sees(page, "#found", /Found 1 call. That is all/);
  await page.locator("#found a").click();
  await sees(page, "#details", results[1098].call);
}

async function theViewStaysWhileCallsArrive(site) {
  await site.serve();
  await site.run("main", range(200, 1).map(numbered));
  const page = await site.visit({ lane: "main" });
  await sees(page, "a.row", "limit: 200,");
  const row = page.locator("a.row", { hasText: "limit: 90," });
  await row.scrollIntoViewIfNeeded();
  const place = await row.boundingBox();
  await site.run("main", range(30, 201).map(numbered));
  await sees(page, "#waterfall", "Later rows");
  assert.deepEqual(await row.boundingBox(), place);
  await page.locator("#now").click();
  await sees(page, "a.row", "limit: 230,");
}

async function commandsAreToldApartAndWhatIsGoneIsNamed(site) {
  await site.serve();
  const command = (target) => bash(`set -e; : ${"the same start ".repeat(20)}; : deploy ${target}`);
  await site.run("main", range(6).map(command));
  for (const prompt of ["one", "two", "three", "four"]) await site.run("chat", prompt);
  const page = await site.visit({ lane: "main" }, PHONE);
  for (const target of range(6)) await sees(page, "a.row", `deploy ${target}`);
  assert(
    await page
      .locator("a.row .name")
      .first()
      .evaluate((it) => it.scrollWidth <= it.clientWidth),
  );
  assert((await page.locator("h1").boundingBox()).height < 40);

  await page.goto(`${site.url}/#lane=chat`);
  await sees(page, "#transcript li", /no longer sees the messages and results from before event \d+/);
  await sees(page, "#transcript li", /not in context\s*one/);
  assert.doesNotMatch(await page.locator("#transcript .message").last().textContent(), /not in context/);

  await site.run("main", [numbered(1)]);
  await refreshed(page);
  site.relane("prune", "--older-than", "1ms");
  await page.goto(`${site.url}/#lane=main`);
  await sees(page, "#transcript", /Pruned: the first \d+ events, with 1 ended run/);
}

await runAll(SETTINGS, [
  troubleComesFirstAmongManyLanes,
  everyCallHasItsRowInOrder,
  theViewStaysWhileCallsArrive,
  commandsAreToldApartAndWhatIsGoneIsNamed,
]);
