import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { accessibilityFaults, button, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

export async function managingKeys(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway } = stage;
  const dialog = page.getByRole("dialog");
  const limit = dialog.getByLabel("Only these servers");

  /** Types a limit and then chooses the role. Gives the limit that the list shows. */
  async function createLimited(name: string, role: string): Promise<string> {
    await visit(page, "keys");
    await button(page, "New key").click();
    await dialog.getByLabel("Name").fill(name);
    await limit.fill("notes");
    await dialog.getByLabel("Role").selectOption(role);
    assert.equal(await limit.count(), role === "agent" ? 1 : 0);
    assert.deepEqual(await accessibilityFaults(page), []);
    await button(dialog, "Create").click();
    await button(dialog, "Close").click();
    return page.getByRole("row", { name }).locator("[data-title='Limited to']").innerText();
  }

  await t.test("only an agent's key is offered limits, and listed with them", async () => {
    assert.equal(await createLimited("scribe", "agent"), "notes");
    assert.equal(await createLimited("maintainer", "developer"), "");
  });

  await t.test("the last Admin key is not revoked, and the dialog says why", async () => {
    await visit(page, "keys");
    await button(page.getByRole("row", { name: /^admin / }), "Revoke").click();
    await button(dialog, "Revoke").click();
    await sees(dialog.getByRole("alert"), /admin/i);
    await button(dialog, "Cancel").click();
    await gateway.api("GET", "keys");
  });
}
