// A browser and daemons for the page's tests. tests/cli/daemon/page.rs runs each file that imports this.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";

const { RELANE_TEST_BINARY: binary, RELANE_TEST_PAGE_TOOLS: tools, RELANE_TEST_BROWSER: kind } = process.env;
const { chromium, firefox } = createRequire(join(tools, "/"))("playwright-core");

export const DESKTOP = { viewport: { width: 1400, height: 900 } };
export const PHONE = { viewport: { width: 390, height: 800 }, hasTouch: kind !== "firefox" };
const TOKEN = "hush-operator";
const GATE = 'n=0; until [ -e "$1" ] || [ ! -e gate ] || [ $((n += 1)) -gt 3000 ]; do sleep 0.02; done';

function program(name) {
  const paths = process.env.PATH.split(delimiter).map((folder) => join(folder, name));
  return paths.find((path) => existsSync(path)) ?? assert.fail(`there is no ${name} on PATH`);
}

const browser = await (kind === "firefox"
  ? firefox.launch({ channel: "moz-firefox", executablePath: program("firefox-esr") })
  : chromium.launch({
      executablePath: program("chromium"),
      chromiumSandbox: process.getuid() !== 0,
      args: ["--disable-gpu", "--disable-quic"],
    }));

export const bash = (command) => ({ tool: "bash", args: { command } });
export const noting = (name) => bash(`echo ${name} >> ledger`);
export const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
export const card = (page, hasText) => page.locator(".card", { hasText });
export const button = (within, name) => within.getByRole("button", { name, exact: true });

export async function until(condition) {
  for (const began = Date.now(); !(await condition()); await new Promise((go) => setTimeout(go, 25)))
    assert(Date.now() - began < 60_000, `never true: ${condition}`);
}

/** Returns once the page has asked for something twice more, and so has drawn a fresh answer. */
export async function refreshed(page, what = "queue") {
  for (let times = 0; times < 2; times++) await page.waitForResponse((answer) => answer.url().includes(what));
}

export const isInView = (locator) =>
  locator.evaluate((element) => {
    const { top, bottom } = element.getBoundingClientRect();
    return top >= 0 && bottom <= element.ownerDocument.defaultView.innerHeight + 1;
  });

/** One folder, with its daemons and the pages that are open on them. */
class Site {
  folder = mkdtempSync(join(tmpdir(), "relane-page-"));
  faults = [];
  #daemons = [];
  #pages = [];

  write(name, text = "") {
    writeFileSync(join(this.folder, name), text);
  }

  ledger() {
    const path = join(this.folder, "ledger");
    return existsSync(path) ? readFileSync(path, "utf8").split("\n").filter(Boolean) : [];
  }

  relane(...words) {
    execFileSync(binary, words, { cwd: this.folder, stdio: "pipe" });
  }

  /** Starts a daemon. The methods below speak to the newest. */
  async serve(store = ".relane") {
    const env = { ...process.env, RELANE_TOKEN: TOKEN, RELANE_STORE: store };
    const words = ["serve", "--listen", "127.0.0.1:0", "--json"];
    const daemon = spawn(binary, words, { cwd: this.folder, env, stdio: ["ignore", "pipe", "pipe"] });
    this.#daemons.push(daemon);
    let log = "";
    daemon.stderr.on("data", (text) => (log += text));
    const [ready] = await Promise.race([once(daemon.stdout, "data"), once(daemon, "close")]);
    this.url = JSON.parse(ready).url ?? assert.fail(log);
  }

  async kill() {
    for (const daemon of this.#daemons.splice(0)) if (daemon.kill("SIGKILL")) await once(daemon, "exit");
  }

  async ask(path, body) {
    const options = { method: body ? "POST" : "GET", body: body && JSON.stringify(body) };
    const answer = await fetch(this.url + path, {
      ...options,
      headers: { Authorization: `Bearer ${TOKEN}` },
    });
    assert(answer.ok, `${path}: ${answer.status}`);
    return answer.json();
  }

  /** Submits a batch, or a prompt, and gives a function that waits until its run ends or waits. */
  async submit(lane, work, yes = true) {
    const [route, body] = typeof work === "string" ? ["messages", { text: work }] : ["batches", work];
    const path = `/v1/lanes/${encodeURIComponent(lane)}`;
    const { run } = await this.ask(`${path}/${route}?yes=${yes}`, body);
    return () => this.ask(`${path}/runs/${run}?wait=60`);
  }

  async run(lane, work, yes = true) {
    return (await this.submit(lane, work, yes))();
  }

  async visit(fragment, screen = DESKTOP, token = TOKEN) {
    const page = await browser.newPage(screen);
    this.#pages.push(page);
    page.on("pageerror", (error) => this.faults.push(error.message));
    page.on(
      "console",
      (line) => /Content.Security|Trusted/.test(line.text()) && this.faults.push(line.text()),
    );
    await page.goto(`${this.url}/#token=${token}&${new URLSearchParams(fragment)}`);
    await sees(page, "#connection", "Connected");
    return page;
  }

  async close() {
    await Promise.all(this.#pages.map((page) => page.close()));
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Runs each scenario in a folder of its own, with these settings. Arguments choose some by name. */
export async function runAll(settings, scenarios) {
  const chosen = process.argv.slice(2);
  for (const scenario of scenarios.filter(({ name }) => chosen.length === 0 || chosen.includes(name))) {
    const site = new Site();
    site.write("gate", GATE);
    site.write("relane.toml", settings);
    try {
      await scenario(site);
      assert.deepEqual(site.faults, []);
    } catch (error) {
      console.error(`${scenario.name}:`, error);
      process.exitCode = 1;
    }
    await site.close();
  }
  await browser.close();
}
