// A colleague decides first. The console must say what happened, and not what was asked for.

import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { accessibilityFaults, armed, button, card, sees, visit } from "./browser.ts";
import { type Stage, tool } from "./stage.ts";

export async function sharingHolds(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway, colleague } = stage;
  const article = page.getByRole("article");

  /** Opens a call that the colleague decides while this page's own decision is on its way. */
  async function openContested(t: TestContext, action: string, decision: object) {
    const { id } = await stage.hold(t, "notes__share", { text: t.name });
    t.after(() => page.unrouteAll());
    await page.route(`**/approvals/${id}/*`, async (route) => {
      await colleague.api("POST", `approvals/${id}/${action}`, decision);
      await route.continue();
    });
    await visit(page, `approvals/${id}`);
    await armed(page);
  }

  await t.test("the second to approve is told whose approval stands", async (t) => {
    await openContested(t, "approve", { note: "asked the owner" });
    await button(page, "Approve once").click();
    await sees(page, "Already approved by bea");
    await sees(article, "asked the owner");
  });

  await t.test("a grant that was not made is not reported", async (t) => {
    await openContested(t, "approve", {});
    await button(page, "Grant for").click();
    await sees(page.getByRole("alert"), "bea");
    await sees(article, "Decided by");
    assert.equal(await page.getByText("with a grant").count(), 0);
    assert.deepEqual(await gateway.list("grants"), []);
  });

  await t.test("a note that was not sent is kept, beside the one that was", async (t) => {
    await openContested(t, "deny", { note: "not today" });
    await page.getByLabel("Note").fill("use the shared folder");
    await button(page, "Deny").click();
    await sees(page.getByRole("alert"), "bea");
    await sees(article, "not today");
    assert.equal(await page.getByLabel("not sent").inputValue(), "use the shared folder");
    assert.deepEqual(await accessibilityFaults(page), []);
  });

  await t.test("the rest of an interrupted note does not act as keys", async (t) => {
    const { id } = await stage.hold(t, "notes__share", { text: "interrupted" });
    await stage.hold(t, "notes__share", { text: "unread" });
    await visit(page, `approvals/${id}`);
    await page.getByLabel("Note").fill("ask ");
    await colleague.api("POST", `approvals/${id}/deny`);
    await sees(article, "Decided by");
    await page.keyboard.type("jack", { delay: 100 });
    assert.match(page.url(), new RegExp(`${id}$`));
    assert.equal(await page.getByLabel("not sent").inputValue(), "ask jack");
  });
}

export async function sharingReviews(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway, colleague } = stage;
  const dialog = page.getByRole("dialog");
  const approve = button(page, /^Approve \w{12}$/);
  const readServer = () =>
    gateway.api<{ schema_status: string; live_digest: string }>("GET", "mcp_servers/maps");
  const tools = [tool("route")];

  async function openDiffAdding(...names: string[]) {
    tools.push(...names.map((name) => tool(name)));
    await stage.offer("maps", { tools });
    await visit(page, "servers/maps");
  }

  await t.test("a quarantine is not lifted by someone who has not seen it", async () => {
    await openDiffAdding("tiles");
    await colleague.api("POST", "mcp_servers/maps/quarantine", { reason: "it calls home" });
    await approve.click();
    await sees(page.getByRole("alert"), /bea.*it calls home/i);
    assert.equal((await readServer()).schema_status, "quarantined");
    await sees(page, "Quarantined by bea");
    await sees(page.locator(".decision-bar"), "Approving lifts the quarantine that bea set");
    assert.deepEqual(await accessibilityFaults(page), []);

    await approve.click();
    await sees(page, "It matches its baseline");
  });

  await t.test("the second to approve a diff is told of no release that was not made", async () => {
    await openDiffAdding("traffic", "track");
    await card(page, "Tool track").getByLabel("Leave this tool out").check();
    await page.getByLabel(/^Also release/).check();
    const digest = (await readServer()).live_digest;
    await colleague.api("POST", "mcp_servers/maps/approve_schema", { digest });
    await approve.click();
    await sees(page.getByRole("alert"), "bea");
    await sees(page, "It matches its baseline");
    assert.equal(await page.getByText(/Released|Left out/).count(), 0);
    const { mode } = await gateway.api<{ mode: string }>("GET", "skills/maps.traffic");
    assert.equal(mode, "quarantine");
  });

  await t.test("an approval names what it released and left out", async () => {
    await openDiffAdding("transit", "locate");
    await card(page, "Tool locate").getByLabel("Leave this tool out").check();
    await page.getByLabel(/^Also release/).check();
    await approve.click();
    await sees(page, "Approved maps. Released maps.transit. Left out locate.");
  });

  await t.test("a quarantine that meets another change keeps its reason", async (t) => {
    t.after(() => gateway.api("PUT", "mcp_servers", { id: "maps", enabled: true }));
    await visit(page, "servers/maps");
    await button(page, "Quarantine").click();
    await dialog.getByLabel("Reason").fill("odd traffic");
    await colleague.api("PUT", "mcp_servers", { id: "maps", enabled: false });
    await button(dialog, "Quarantine").click();
    await sees(dialog.getByRole("alert"), "bea");
    await sees(dialog, "It is switched off");
    await button(dialog, "Go on from this version").click();
    await button(dialog, "Quarantine").click();
    await sees(page, "Reason: odd traffic");
  });

  await t.test("a skill that a colleague has blocked is not released unseen", async () => {
    await visit(page, "skills/maps.traffic");
    await colleague.api("PUT", "skills/maps.traffic", { mode: "block" });
    await button(page, /^Release /).click();
    await sees(page.getByRole("alert"), "bea");
    await sees(page, "Its calls are denied");
  });
}
