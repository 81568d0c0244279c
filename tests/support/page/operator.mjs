// The person at the browser in tests/cli/daemon/page.rs. It makes a file to tell that test how far it is.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";

const [tools, url] = process.argv.slice(2);
const { chromium } = createRequire(join(tools, "/"))("playwright-core");
const folders = process.env.PATH.split(delimiter);
const executablePath = folders.map((folder) => join(folder, "chromium")).find((path) => existsSync(path));
assert(executablePath, "there is no chromium on PATH");

const browser = await chromium.launch({
  executablePath,
  chromiumSandbox: process.getuid() !== 0,
  args: ["--disable-gpu", "--disable-quic"],
});
const faults = [];

async function visit(fragment) {
  const page = await browser.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
  await page.goto(`${url}/${fragment}`);
  return page;
}

const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const card = (page, tool) => page.locator(".card", { hasText: `${tool} in ` });

/** Reaches the element with the Tab key alone, and presses `key` there. */
async function press(page, target, key) {
  await target.waitFor();
  for (let tabs = 0; !(await target.evaluate((element) => element.matches(":focus"))); tabs++) {
    assert(tabs < 100, `Tab does not reach ${target}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press(key);
}

async function watchTheCrash(page) {
  await sees(page, "a.row", /email.*running/);
  assert.equal(page.url(), `${url}/#lane=shop`);
  writeFileSync("watching", "");
  await sees(page, "#connection", "does not answer");
  writeFileSync("noticed", "");
  await sees(page, "a.row", /fetch.*crash, replayed.*ok/);
  await sees(page, "a.row", /charge.*crash, probed.*ok/);
  await sees(page, "a.row", /email.*crash.*held/);
  await sees(page, "#connection", "Connected");
}

async function lookAsAViewer() {
  const page = await visit("#lane=shop");
  const signIn = async (token) => {
    await page.getByLabel("Token").pressSequentially(token);
    await page.keyboard.press("Enter");
  };
  await signIn("wrong");
  await sees(page, "#refusal", "does not accept");
  await signIn(process.env.VIEWER);
  await sees(page, "#queue", "a viewer's token");
  await page.close();
}

async function resolveTheHeldCall(page) {
  const markup = readFileSync("markup", "utf8");
  await press(page, page.locator("a.row", { hasText: "email" }), "Enter");
  await sees(page, "#details pre", markup);
  await sees(page, ".card pre", markup);
  await press(page, card(page, "email").getByRole("textbox"), "I");
  // Slowly, so that the page is redrawn in the middle.
  await page.keyboard.type("t is in the outbox.", { delay: 100 });
  await press(page, card(page, "email").getByText("It succeeded"), "Enter");
  await sees(page, ".run", "completed");
  await sees(page, "#lane-head", "idle");
  await sees(page, "#details", "Resolved as succeeded");
  await sees(page, "#transcript pre", markup);
  assert.equal(await page.locator("img, b").count(), 0);
}

async function emptyTheQueue(page) {
  await press(page, card(page, "post").getByText("It failed"), "Enter");
  await sees(page, "a.row", /post.*resolved/);
  await card(page, "post").waitFor({ state: "detached" });
  await press(page, card(page, "bash").getByRole("button", { name: "Approve" }), "Space");
  await sees(page, "#queue", "Nothing waits");
}

async function lookBack(page) {
  await press(page, page.locator(".history li", { hasText: "Held" }).getByRole("button"), "Enter");
  await sees(page, "a.row", /email.*held/);
  await press(page, page.getByRole("slider"), "Home");
  await sees(page, "#position", /The past, event 1 .*Run submitted/);
  await page.keyboard.press("End");
  await sees(page, ".run", "completed");
}

try {
  const page = await visit(`#token=${process.env.OPERATOR}&lane=shop`);
  await watchTheCrash(page);
  await lookAsAViewer();
  await resolveTheHeldCall(page);
  await emptyTheQueue(page);
  await lookBack(page);
  assert.deepEqual(faults, []);
  await assert.rejects(page.evaluate("document.body.innerHTML = 'markup'"), /TrustedHTML/);
} finally {
  await browser.close();
}
