import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { accessibilityFaults, armed, button, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

export async function decidingHolds(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway, stateOf } = stage;

  await t.test("a call appears while its client waits, and goes ahead once approved", async () => {
    await visit(page, "approvals");
    await sees(page, "No call is waiting");
    const waiting = stage.call("notes__share", { with: "partner.example" });
    await sees(page.getByRole("article"), "partner.example");
    await sees(page, "review-sharing");
    await armed(page);
    assert.deepEqual(await accessibilityFaults(page), []);
    await button(page, "Approve once").click();
    assert.match(await waiting, /"with":"partner.example"/);
    await sees(page, "No call is waiting");
  });

  await t.test(
    "a repeated key does not approve the next call, and a denial has its note",
    async () => {
      const first = stage.call("notes__share", { note: "first" });
      await stage.waitingHolds(1);
      const second = stage.call("notes__share", { note: "second" });
      const [secondId] = await stage.waitingHolds(2);
      await visit(page, "approvals");
      await armed(page);
      // Presses the key again in the very moment that the next call is drawn.
      await page.evaluate(() => {
        const observer = new MutationObserver(() => {
          if (!document.querySelector("article")?.textContent.includes("second")) return;
          observer.disconnect();
          dispatchEvent(new KeyboardEvent("keydown", { key: "a" }));
        });
        observer.observe(document.body, { childList: true, subtree: true });
      });
      await page.keyboard.press("a");
      assert.match(await first, /"note":"first"/);
      await sees(page.getByRole("article"), "second");
      await armed(page);
      assert.equal(await stateOf(secondId), "pending");

      await page.keyboard.press("d");
      await page.keyboard.type("ask again");
      await page.keyboard.press("Control+Enter");
      assert.match(await second, /^firewall deny: .*ask again/);
    },
  );

  await t.test("a call decided elsewhere stays in view, and no other takes its place", async () => {
    const first = stage.call("notes__share", { note: "third" });
    await stage.waitingHolds(1);
    const second = stage.call("notes__share", { note: "fourth" });
    const [secondId, firstId] = await stage.waitingHolds(2);
    await visit(page, `approvals/${firstId}`);
    await gateway.post(`approvals/${firstId}/deny`);
    await first;
    await sees(page.getByRole("article"), "Denied");
    await page.keyboard.press("a");
    await page.keyboard.press("j");
    await armed(page);
    assert.equal(await stateOf(secondId), "pending");

    await page.keyboard.press("g");
    assert.match(await second, /"note":"fourth"/);
    assert.match(await stage.call("notes__share", { note: "granted" }), /"note":"granted"/);
    await visit(page, "approvals?view=grants");
    assert.deepEqual(await accessibilityFaults(page), []);
    await button(page, "Revoke").click();
    await sees(page, "No grants");
  });

  await t.test("arguments keep their large numbers and their order, on a phone too", async (t) => {
    const args = '{"9":"a\\u202eb","1":12345678901234567890.10}';
    const exact = JSON.parse(args, (_, value, context?: { source?: string }) =>
      typeof value === "number" ? Reflect.get(JSON, "rawJSON")(context?.source) : value,
    );
    // An object would put its numeric keys in order.
    const waiting = stage.call("notes__share", {
      inner: new Proxy(exact, { ownKeys: () => ["9", "1"] }),
    });
    const [id] = await stage.waitingHolds(1);
    const wide = page.viewportSize();
    t.after(() => wide && page.setViewportSize(wide));
    await page.setViewportSize({ width: 360, height: 740 });
    await visit(page, `approvals/${id}`);
    const shown = (await page.locator("pre").innerText()).replace(/\s/g, "");
    assert.equal(shown, '{"inner":{"9":"a<U+202E>b","1":12345678901234567890.10}}');
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await button(page, "Approve once").click();
    assert.match(await waiting, /"1":12345678901234567890\.10/);
  });
}
