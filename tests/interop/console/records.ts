import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { TestContext } from "node:test";
import { accessibilityFaults, button, card, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

export async function readingRecords(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway } = stage;

  async function exported(format: string): Promise<string> {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button(page, `Export ${format}`).click(),
    ]);
    return readFileSync(await download.path(), "utf8");
  }

  await t.test("events are filtered, followed and opened", async () => {
    await visit(page, "events");
    await page.getByLabel("Tool").fill("notes.delete");
    await button(page, "Filter").click();
    await sees(page, "No event matches");
    await page.getByLabel("Follow").check();
    await stage.call("notes__search");
    await stage.call("notes__delete", { id: "n-17" });
    await sees(page, "1 record");
    await page.getByRole("link", { name: "notes.delete" }).click();
    await sees(page, "n-17");
    await button(page, "Judge again").click();
    await sees(page.locator(".outcome"), "notes are kept");
    assert.deepEqual(await accessibilityFaults(page), []);
  });

  await t.test("a retry loop is listed as an anomaly, and leads to its event", async () => {
    for (let tries = 0; tries < 25; tries++) await stage.call("notes__delete", { id: "n-18" });
    await visit(page, "anomalies?text=retry");
    await page.getByRole("row", { name: "notes.delete" }).getByRole("link").click();
    await sees(page.locator("pre"), "n-18");
    await visit(page, "");
    assert.match(
      await card(page, "Most denied").getByRole("listitem").first().innerText(),
      /notes\.delete\s+26/,
    );
  });

  await t.test("the overview names a background task that has died", async (t) => {
    // Nothing outside the gateway can end one of its tasks, so the reply is amended.
    t.after(() => page.unrouteAll({ behavior: "ignoreErrors" }));
    await page.route("**/firewall/status", async (route) => {
      const status = await (await route.fetch()).json();
      await route.fulfill({ json: { ...status, ready: false, failed_tasks: ["reconciler"] } });
    });
    await visit(page, "");
    await sees(page.getByRole("alert"), "reconciler");
  });

  await t.test("an export keeps a formula as text", async () => {
    const formula = '=SUM(1,"2");=3';
    const rule = { tool_name_glob: "weather.alerts", verdict: "deny", reason: formula };
    await gateway.api("PUT", "policies/formula", {
      module: "builtin:rules",
      settings: { rules: [rule] },
    });
    await stage.call("weather__alerts", { city: "Oslo" });
    await visit(page, "events?tool=weather.alerts");
    assert.match(await exported("CSV"), /,"'=SUM\(1,""2""\);'=3",/);
    const [event] = JSON.parse(await exported("JSON"));
    assert.deepEqual([event.reason, event.arguments], [formula, { city: "Oslo" }]);
  });

  await t.test("a new key is shown once, and its making is in the audit trail", async () => {
    await visit(page, "keys");
    await button(page, "New key").click();
    await page.getByRole("dialog").getByLabel("Name").fill("nightly");
    await page.getByLabel("Role").selectOption("member");
    await button(page, "Create").click();
    const headers = { authorization: `Bearer ${await page.getByLabel("Token").inputValue()}` };
    const status = async () =>
      (await fetch(`${gateway.adminUrl}/api/workspace/firewall/status`, { headers })).status;
    assert.equal(await status(), 200);
    await button(page, "Close").click();
    await button(page.getByRole("row", { name: "nightly" }), "Revoke").click();
    await button(page.getByRole("dialog"), "Revoke").click();
    await sees(page, "Revoked nightly");
    assert.equal(await status(), 401);

    await visit(page, "audit?text=nightly");
    assert.deepEqual(await page.locator("tbody button").allInnerTexts(), [
      "key.revoke",
      "key.create",
    ]);
    await button(page, "Verify the chain").click();
    await sees(page, "The chain is intact");
  });
}
