import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { binary, tempFolder } from "../support/paths.ts";

import { accessibilityFaults, button, card, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

const FILES = {
  "pack.toml":
    'name = "calm"\npublisher = "acme"\nversion = "1.0.0"\ndescription = "No forecast"\n[servers]\nsky = "A weather server"\n',
  "settings.yaml":
    "default_verdict: allow\nrules: [{ label: no-forecast, tool_name_glob: sky.forecast, verdict: deny }]",
  "tests.yaml": "tests: [{ name: forecast, tool: sky.forecast, verdict: deny }]",
  "README.md": "Denies the forecast.",
};

/** Builds, signs and installs a pack. Gives the id of its key, and a way to try a later version. */
export async function installPack({ gateway }: Pick<Stage, "gateway">) {
  const cwd = tempFolder();
  // With the gateway's key, the build finds its compiled policies.
  const pack = (...args: string[]) =>
    execFileSync(binary("CALLGATE_BIN"), ["pack", ...args, "--config", gateway.configFile], {
      cwd,
      env: {
        ...process.env,
        ...gateway.connect("weather", cwd).env,
        CALLGATE_TOKEN: gateway.adminToken,
      },
    });
  function build(version: string, file: string) {
    for (const [name, text] of Object.entries(FILES))
      writeFileSync(join(cwd, name), text.replace("1.0.0", version));
    pack("build", "--out", file);
    pack("sign", file, "--key", "acme.key");
  }
  pack("keygen", "acme", "--no-password");
  build("1.0.0", "calm.pack");
  const read = (name: string) => readFileSync(join(cwd, name));
  const key = read("acme.pub").toString().trim().split("\n").at(-1);
  const { id } = await gateway.api<{ id: string }>("POST", "trust", { publisher: "acme", key });
  await gateway.api("PUT", "packs/calm", {
    pack: read("calm.pack").toString("base64"),
    signature: read("calm.pack.minisig").toString(),
    bind: { sky: ["weather"] },
  });
  return {
    signer: id,
    updateInShadow(version: string) {
      build(version, `calm-${version}.pack`);
      pack("update", "calm", `calm-${version}.pack`, "--shadow", "--yes");
    },
  };
}

export async function adjustingPacks(t: TestContext, stage: Stage): Promise<void> {
  const { page, gateway } = stage;
  const { signer, updateInShadow } = await installPack(stage);

  await t.test(
    "an update in shadow is shown beside the live pack, and is dropped or promoted",
    async () => {
      const shadow = card(page, /runs in shadow/);
      updateInShadow("1.1.0");
      assert.match(await stage.call("weather__forecast"), /^firewall deny: /);
      await visit(page, "policies/calm");
      await sees(shadow, "calm 1.1.0");
      await sees(card(page, "Pack"), "calm 1.0.0");
      assert.deepEqual(await accessibilityFaults(page), []);
      await button(page, "Drop candidate").click();
      await shadow.waitFor({ state: "detached" });

      updateInShadow("1.2.0");
      await visit(page, "policies/calm");
      await button(page, "Promote").click();
      await sees(page.getByRole("dialog"), "calm 1.2.0 decides calls");
      await button(page.getByRole("dialog"), "Enforce").click();
      await sees(card(page, "Pack"), "calm 1.2.0");
    },
  );

  await t.test("a pack shows its signer, and a rule of it can be switched off", async () => {
    assert.match(await stage.call("weather__forecast"), /^firewall deny: /);
    await visit(page, "policies/calm");
    await sees(card(page, "Pack"), signer);
    assert.deepEqual(await accessibilityFaults(page), []);
    await button(page, "Adjust").click();
    await page.getByRole("dialog").getByLabel("Rules to switch off").fill("no-forecast");
    await button(page, "Save").click();
    await sees(card(page, "Pack"), "no-forecast");
    assert.match(await stage.call("weather__forecast"), /"name":"forecast"/);
  });

  await t.test("an adjustment does not undo a colleague's, and keeps what was typed", async () => {
    const dialog = page.getByRole("dialog");
    const overrides = { default_verdict: "audit" };
    await visit(page, "policies/calm");
    await button(page, "Adjust").click();
    await dialog.getByLabel("Overrides, as JSON").fill(JSON.stringify(overrides));
    await stage.colleague.api("PUT", "packs/calm", { disable: [] });
    await button(dialog, "Save").click();
    await sees(dialog.getByRole("alert"), "bea");
    await sees(dialog, "As it is now");
    assert.equal(
      await dialog.getByLabel("Overrides, as JSON").inputValue(),
      JSON.stringify(overrides),
    );
    assert.deepEqual(await accessibilityFaults(page), []);

    await button(dialog, "Go on from this version").click();
    await button(dialog, "Save").click();
    await dialog.waitFor({ state: "detached" });
    const { pack } = await gateway.api<{ pack: Record<string, unknown> }>("GET", "policies/calm");
    assert.deepEqual([pack.overrides, pack.disable], [overrides, []]);
  });

  await t.test("a revoked pack says why it denies, and can be put in shadow", async () => {
    await gateway.api("POST", "revocations", { id: signer });
    await visit(page, "policies/calm");
    await sees(page.getByRole("alert"), "revoked");
    await button(page, "Stop enforcing").click();
    await button(page.getByRole("dialog"), "Stop enforcing").click();
    await card(page, /runs in shadow/).waitFor();
    assert.match(await stage.call("weather__forecast"), /"name":"forecast"/);
  });
}
