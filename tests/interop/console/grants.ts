import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { accessibilityFaults, armed, button, card, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

interface Hold {
  grant_covers: string;
  grounds: { findings?: { id: string; text: string }[] }[];
}

export async function grantingCalls(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway } = stage;
  const article = page.getByRole("article");

  await t.test("a grant says what it covers before it is given, and covers no more", async (t) => {
    const { id, result } = await stage.hold(t, "notes__search", { path: "/srv/app/.env" });
    const { grant_covers, grounds } = await gateway.api<Hold>("GET", `approvals/${id}`);
    await visit(page, `approvals/${id}`);
    await sees(article, "What a grant would cover");
    await sees(article, grant_covers);
    assert.match(grant_covers, /\.env/);
    const findings = grounds.flatMap((ground) => ground.findings ?? []);
    assert.notEqual(findings.length, 0);
    for (const { text } of findings) await sees(article.locator(".finding"), text);
    await armed(page);
    assert.deepEqual(await accessibilityFaults(page), []);

    await button(page, "Grant for").click();
    assert.match(await result, /\.env/);
    const [{ covers } = { covers: "no grant" }] = await gateway.list<{ covers: string }>("grants");
    await sees(page.locator(".toast"), covers);
    await visit(page, "approvals?view=grants");
    await sees(page.getByRole("table"), covers);
    await visit(page, `approvals/${id}`);
    await sees(article, covers);
    await stage.hold(t, "notes__search", { path: "/home/ann/.ssh/id_ed25519" });
  });

  await t.test("an event shows what was found in its call", async () => {
    const [event] = await gateway.list<{ id: string }>(
      "events?tool=notes.search&verdict=pending_approval",
    );
    await visit(page, `events/${event?.id}`);
    await sees(card(page, "Findings"), /\.env|\.ssh/);
  });

  await t.test("the key grants nothing while the words are out of view", async (t) => {
    const lines = Array.from({ length: 80 }, (_, line) => line);
    const { id, result } = await stage.hold(t, "notes__share", { lines });
    await visit(page, `approvals/${id}`);
    await armed(page);
    await page.keyboard.press("g");
    await page.waitForFunction(() => scrollY > 0);
    await armed(page);
    assert.equal(await stage.stateOf(id), "pending");
    await page.keyboard.press("g");
    assert.match(await result, /"lines"/);
  });
}
