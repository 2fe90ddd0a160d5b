import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { callTool, NO_POLICIES } from "../confinement/calls.ts";
import { listen } from "../confinement/hosts.ts";
import { startGateway } from "../support/gateway.ts";
import { tempFolder } from "../support/paths.ts";
import { node } from "../support/process.ts";
import { accessibilityFaults, launchBrowser, openTab, sees, visit } from "./browser.ts";
import type { Stage } from "./stage.ts";

export async function showingReach(t: TestContext, stage: Stage): Promise<void> {
  const HOME = tempFolder();
  writeFileSync(join(HOME, ".netrc"), "planted");
  const shell = node(join(import.meta.dirname, "../confinement/shell-server.ts"));
  const pinned = {
    command: "sh",
    args: ["-c", `exec ${shell.command} ${shell.args[0]}`],
    pin: true,
  };
  const gateway = await startGateway(
    t,
    { servers: { shell, pinned }, policies: NO_POLICIES },
    {},
    { env: { HOME } },
  );
  const port = await listen(
    t,
    createServer((_, response) => response.end()),
    "127.0.0.1",
  );
  const markup = "<img src=x>";
  const line = `curl -s 127.0.0.1:${port}; cat ~/.netrc; echo > ~/.netrc.bak'${markup}'`;
  await callTool(gateway, "shell", "run", { line });
  const page = await stage.signIn(
    await openTab(t, await launchBrowser(t), gateway.adminUrl),
    gateway.adminToken,
  );

  await visit(page, "servers/shell");
  await sees(page.locator("dl"), /Default, by namespaces/);
  await sees(page.getByRole("row", { name: `127.0.0.1:${port}` }), /127/);
  await sees(page.getByRole("row", { name: /^Read/ }), /sandbox = \{ allow = \["~\/\.netrc"\] \}/);
  await sees(page.getByRole("row", { name: /^Write/ }), new RegExp(markup));
  assert.deepEqual(await accessibilityFaults(page), []);
  await visit(page, "servers/pinned");
  await sees(page.locator("dl"), /its files at \w{12}/);
}
