// Two people, each on another node of one PostgreSQL store.

import assert from "node:assert/strict";

import { PHONE, button, card, noting, runAll, sees } from "./harness.mjs";

async function whatOneDecidesTheOtherSees(site) {
  const pages = [];
  for (const screen of [undefined, PHONE]) {
    await site.serve(process.env.RELANE_TEST_STORE);
    pages.push(await site.visit({ lane: "d" }, screen));
  }
  for (const lane of ["a", "b", "c", "d"]) await site.run(lane, [noting(lane)], false);
  for (const [index, lane] of ["a", "b", "c"].entries()) {
    const [decider, other] = [pages[index % 2], pages[(index + 1) % 2]];
    await card(other, `echo ${lane}`).waitFor();
    await button(card(decider, `echo ${lane}`), "Approve").press("Enter");
    await card(other, `echo ${lane}`).waitFor({ state: "detached" });
  }
  await card(pages[1], "echo d").waitFor();
  await pages[1].route("**/queue?*", () => {});
  await button(card(pages[0], "echo d"), "Deny").press("Enter");
  await sees(pages[1], "a.row", "not run");
  await button(card(pages[1], "echo d"), "Approve").press("Enter");
  await sees(pages[1], "#verdict", "already denied");
  assert.deepEqual(site.ledger().sort(), ["a", "b", "c"]);
}

await runAll("", [whatOneDecidesTheOtherSees]);
