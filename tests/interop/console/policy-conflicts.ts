// Two operators work on one policy, and neither drops the other's rule unseen.

import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import type { Page } from "playwright-core";
import { accessibilityFaults, button, card, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

/** Each rule denies a tool that nothing calls, and is labelled with its name. */
function denying(...labels: string[]): string {
  const rule = (label: string) =>
    `  - label: ${label}\n    tool_name_glob: other.${label}\n    verdict: deny\n`;
  return `default_verdict: allow\nrules:\n${labels.map(rule).join("")}`;
}

const editorOf = (page: Page) => page.getByRole("textbox", { name: "Settings" });

export async function sharingPolicies(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway, colleague } = stage;
  const other = await colleague.tab(t);
  const [editor, dialog] = [editorOf(page), page.getByRole("dialog")];
  const refusal = page.getByRole("alert");

  async function liveRules(name: string): Promise<string[]> {
    type Policy = { settings: { rules: { label: string }[] } };
    const { settings } = await gateway.api<Policy>("GET", `policies/${name}`);
    return settings.rules.map(({ label }) => label);
  }

  /** Makes a policy that lasts for one test, and opens it. */
  async function openNew(t: TestContext, name: string) {
    const policy = { module: "builtin:rules", settings: denying("old") };
    await gateway.api("PUT", `policies/${name}`, policy);
    t.after(async () => {
      const policies = await gateway.list<{ name: string }>("policies");
      if (policies.some((each) => each.name === name))
        await gateway.api("DELETE", `policies/${name}`);
    });
    await visit(page, `policies/${name}`);
  }

  async function colleagueSaves(name: string, settings: string) {
    await visit(other, `policies/${name}`);
    await editorOf(other).fill(settings);
    await button(other, "Save and enforce").click();
    await other.getByText("Edited", { exact: true }).waitFor({ state: "detached" });
  }

  await t.test("a later save is refused until its author goes on from the live text", async (t) => {
    await openNew(t, "shared");
    await editor.fill(denying("old", "mine"));
    await page.getByLabel("Tool").fill("other.mine");
    await colleagueSaves("shared", denying("old", "urgent"));

    for (const name of ["Save and enforce", "Run in shadow", "Save and enforce"]) {
      const stale = await editor.elementHandle();
      await button(page, name).click();
      await stale?.waitForElementState("hidden");
      await sees(refusal, "bea");
      assert.deepEqual(await liveRules("shared"), ["old", "urgent"]);
    }
    assert.equal(await editor.inputValue(), denying("old", "mine"));
    assert.equal(await page.getByLabel("Tool").inputValue(), "other.mine");
    const live = page.getByRole("region", { name: "Live, revision 2" });
    assert.deepEqual(await live.locator("mark").allTextContents(), [
      "  - label: urgent",
      "    tool_name_glob: other.urgent",
    ]);
    assert.deepEqual(await accessibilityFaults(page), []);

    await button(page, "Go on from revision 2").click();
    await editor.fill(denying("old", "urgent", "mine"));
    assert.equal(await live.locator("mark").count(), 0);
    await button(page, "Save and enforce").click();
    await sees(page, "Saved. Revision 3 is live");
    assert.deepEqual(await liveRules("shared"), ["old", "urgent", "mine"]);
  });

  await t.test("an edit keeps its version across a visit to another page", async (t) => {
    await openNew(t, "paused");
    await editor.fill(denying("old", "mine"));
    await visit(page, "tools");
    await colleagueSaves("paused", denying("old", "urgent"));
    await visit(page, "policies/paused");
    await editor.fill(denying("old", "mine", "more"));
    await button(page, "Save and enforce").click();
    await sees(refusal, "bea");
    assert.deepEqual(await liveRules("paused"), ["old", "urgent"]);
  });

  await t.test("the edit of a policy that was removed can still be copied", async (t) => {
    await openNew(t, "doomed");
    await editor.fill(denying("mine"));
    await colleague.api("DELETE", "policies/doomed");
    await button(page, "Save and enforce").click();
    await sees(refusal, "Not saved");
    assert.equal(await page.getByLabel("Your edit").inputValue(), denying("mine"));
  });

  await t.test("a name that a colleague has just taken is not made again", async (t) => {
    await visit(page, "policies");
    await button(page, "New policy").click();
    await dialog.getByLabel("Name").fill("twice");
    const policy = { module: "builtin:rules", settings: denying("urgent") };
    await colleague.api("PUT", "policies/twice", policy);
    t.after(() => gateway.api("DELETE", "policies/twice"));
    await button(dialog, "Create").click();
    await sees(dialog.getByRole("alert"), "twice");
    assert.equal(await dialog.getByLabel("Name").inputValue(), "twice");
    assert.deepEqual(await liveRules("twice"), ["urgent"]);
    await button(dialog, "Cancel").click();
    await page.getByRole("link", { name: "twice" }).waitFor();
  });

  await t.test("a candidate that a live change has overtaken must be made again", async (t) => {
    const shadow = card(page, /runs in shadow/);
    await openNew(t, "overtaken");
    await editor.fill(denying("old", "mine"));
    await button(page, "Run in shadow").click();
    await button(page, "Promote").click();
    await colleagueSaves("overtaken", denying("old", "urgent"));
    await button(dialog, "Enforce").click();
    await sees(refusal, "bea");
    await sees(shadow, "This candidate is outdated");
    await sees(shadow.locator("mark"), "label: urgent");
    assert.equal(await button(page, "Promote").count(), 0);
    assert.deepEqual(await liveRules("overtaken"), ["old", "urgent"]);
    assert.deepEqual(await accessibilityFaults(page), []);

    await editor.fill(denying("old", "urgent", "mine"));
    await button(page, "Run in shadow").click();
    await button(page, "Promote").click();
    await button(dialog, "Enforce").click();
    await shadow.waitFor({ state: "detached" });
    assert.deepEqual(await liveRules("overtaken"), ["old", "urgent", "mine"]);
  });

  await t.test("a rollback does not undo a revision that was not on the page", async (t) => {
    await openNew(t, "rolled");
    await gateway.api("PUT", "policies/rolled", { settings: denying("newer") });
    await visit(page, "policies/rolled");
    await colleagueSaves("rolled", denying("newer", "urgent"));
    await button(page, "Roll back").click();
    await button(dialog, "Roll back").click();
    await sees(refusal, "bea");
    assert.equal(await editor.inputValue(), denying("newer", "urgent"));
    assert.deepEqual(await liveRules("rolled"), ["newer", "urgent"]);
  });
}
