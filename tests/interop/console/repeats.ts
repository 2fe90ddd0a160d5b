// A second press, or a key that is pressed by habit, decides nothing.

import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import type { Locator } from "playwright-core";
import { armed, button, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

/** Longer than the console makes a new button wait. */
const PAST_ARMING_MS = 1300;

export async function pressingTwice(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway, stateOf } = stage;
  const article = page.getByRole("article");

  async function twoHolds(t: TestContext) {
    const first = await stage.hold(t, "notes__share", { text: `read: ${t.name}` });
    const second = await stage.hold(t, "notes__share", { text: `next: ${t.name}` });
    await visit(page, "approvals");
    await armed(page);
    return { first, second };
  }

  /** Clicks, and presses the same spot again once the page has `changed`. */
  async function clickTwice(target: Locator, changed: () => Promise<unknown>, clickCount: number) {
    await target.click();
    await changed();
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await page.waitForTimeout(PAST_ARMING_MS);
  }

  const nextIsShown = () => sees(article, "next: ");
  const nextIsArmed = () => nextIsShown().then(() => armed(page));
  for (const name of ["Deny", "Approve once"]) {
    await t.test(`two clicks on ${name}`, async (t) => {
      const { first, second } = await twoHolds(t);
      await clickTwice(button(page, name), nextIsShown, 1);
      await first.result;
      assert.equal(await stateOf(second.id), "pending");
    });

    await t.test(`a slow double-click on ${name}`, async (t) => {
      const { second } = await twoHolds(t);
      await clickTwice(button(page, name), nextIsArmed, 2);
      assert.equal(await stateOf(second.id), "pending");
    });
  }

  await t.test("a key that is held down", async (t) => {
    const { second } = await twoHolds(t);
    await page.keyboard.down("a");
    await nextIsArmed();
    await page.keyboard.down("a");
    await page.keyboard.up("a");
    await page.waitForTimeout(PAST_ARMING_MS);
    assert.equal(await stateOf(second.id), "pending");
  });

  await t.test("Enter in a note", async (t) => {
    const { first } = await twoHolds(t);
    await page.getByLabel("Note").fill("fine by me");
    await page.keyboard.press("Enter");
    await page.keyboard.press("Control+Enter");
    await page.keyboard.press("Escape");
    await page.keyboard.press("d");
    await page.keyboard.press("Enter");
    await page.waitForTimeout(PAST_ARMING_MS);
    assert.equal(await stateOf(first.id), "pending");
    assert.equal(await page.getByLabel("Note").inputValue(), "fine by me");
  });

  await t.test("two clicks on Revoke", async (t) => {
    const held = [
      await stage.hold(t, "notes__search", { path: "/srv/one/.env" }),
      await stage.hold(t, "notes__share", { with: "partner.example" }),
    ];
    for (const { id } of held)
      await gateway.api("POST", `approvals/${id}/approve`, { grant: "1h" });
    await visit(page, "approvals?view=grants");
    const revoke = button(page, "Revoke");
    await clickTwice(revoke.first(), () => revoke.nth(1).waitFor({ state: "detached" }), 1);
    assert.equal((await gateway.list("grants")).length, 1);
  });

  const readServer = () =>
    gateway.api<{ enabled: boolean; schema_status: string }>("GET", "mcp_servers/broken");

  await t.test("two clicks on Disable", async (t) => {
    t.after(() => gateway.api("PUT", "mcp_servers", { id: "broken", enabled: true }));
    await visit(page, "servers/broken");
    await clickTwice(button(page, "Disable"), () => button(page, "Enable").waitFor(), 1);
    assert.equal((await readServer()).enabled, false);
  });

  await t.test("Enter in the reason for a quarantine", async () => {
    await visit(page, "servers/broken");
    await button(page, "Quarantine").click();
    await page.getByLabel("Reason").fill("not sure yet");
    await page.keyboard.press("Enter");
    await page.waitForTimeout(PAST_ARMING_MS);
    assert.equal((await readServer()).schema_status, "verified");
    await button(page, "Cancel").click();
  });
}
