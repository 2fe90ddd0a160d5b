// One gateway, one browser and one real MCP client, which the console's tests share.

import assert from "node:assert/strict";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import type { Page } from "playwright-core";
import { startGateway } from "../support/gateway.ts";
import { tempFolder } from "../support/paths.ts";
import { eventually } from "../support/poll.ts";
import { node } from "../support/process.ts";
import { button, launchBrowser, openTab } from "./browser.ts";

const RULES = `
default_verdict: audit
rules:
  - { label: no-deleting, tool_name_glob: notes.delete, verdict: deny, reason: notes are kept }
  - { label: review-sharing, tool_name_glob: notes.share, verdict: pending_approval, reason: it leaves the team }
`;
const HOLD_TIMEOUT_MS = 20_000;

export interface Offer {
  tools: object[];
  instructions?: string;
  /** Makes `tools/list` fail with this message. */
  failure?: string;
}

export function tool(name: string, description = `The ${name} tool.`, properties = {}): object {
  return { name, description, inputSchema: { type: "object", properties } };
}

export const FIRST_OFFERS = {
  notes: { tools: [tool("search"), tool("share"), tool("delete"), tool("export")] },
  weather: { tools: [tool("forecast", "Gives the forecast for a city."), tool("alerts")] },
  hostile: { tools: [tool("plain")] },
  maps: { tools: [tool("route")] },
  broken: { tools: [tool("plain")] },
};

export type Stage = Awaited<ReturnType<typeof setStage>>;

export async function setStage(t: TestContext) {
  const folder = tempFolder();
  const offerFile = (server: string) => join(folder, `${server}.json`);
  const servers: Record<string, object> = {};
  for (const [name, offer] of Object.entries(FIRST_OFFERS)) {
    writeFileSync(offerFile(name), JSON.stringify(offer));
    servers[name] = node(join(import.meta.dirname, "server.ts"), offerFile(name));
  }
  const browser = await launchBrowser(t);
  const client = new Client({ name: "console-test", version: "1" });
  t.after(() => client.close());
  const config = { servers, policies: { rules: { settings: "rules.yaml" } } };
  const gateway = await startGateway(t, config, { "rules.yaml": RULES });
  const { url, bearer } = gateway.endpoint();
  const requestInit = { headers: { authorization: `Bearer ${bearer}` } };
  for (const name of Object.keys(servers)) await gateway.post(`mcp_servers/${name}/probe`);
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

  async function signIn(page: Page, token = gateway.adminToken): Promise<Page> {
    await page.goto("/");
    await page.getByLabel("Operator token").fill(token);
    await button(page, "Sign in").click();
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    return page;
  }

  const { token } = await gateway.api<{ token: string }>("POST", "keys", {
    name: "bea",
    role: "developer",
  });
  /** A second operator, named bea. */
  const colleague = {
    tab: async (owner: TestContext) =>
      signIn(await openTab(owner, browser, gateway.adminUrl), token),
    async api(method: string, route: string, body?: unknown): Promise<void> {
      const response = await fetch(`${gateway.adminUrl}/api/workspace/firewall/${route}`, {
        method,
        headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
        body: JSON.stringify(body),
      });
      assert(response.ok, await response.text());
    },
  };

  /** The text of a call's result. A held call waits for its decision. */
  async function call(name: string, args: Record<string, unknown> = {}): Promise<string> {
    const { content } = (await client.callTool({ name, arguments: args })) as CallToolResult;
    return content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
  }

  /** The ids of the waiting calls, newest first, once there are this many. */
  const waitingHolds = (count: number) =>
    eventually(async () => {
      const holds = await gateway.list<{ id: string }>("approvals?state=pending");
      if (holds.length !== count) throw new Error(`${holds.length} calls are waiting`);
      return holds.map(({ id }) => id);
    }, HOLD_TIMEOUT_MS);

  const stateOf = async (hold?: string) =>
    (await gateway.api<{ state: string }>("GET", `approvals/${hold}`)).state;

  return {
    gateway,
    colleague,
    call,
    waitingHolds,
    stateOf,
    client,
    signIn,
    /** The Admin's tab. */
    page: await signIn(await openTab(t, browser, gateway.adminUrl)),
    newTab: (owner: TestContext) => openTab(owner, browser, gateway.adminUrl),

    /** Makes a call that is held. When the test ends, it is denied if it still waits, and its grant is revoked. */
    async hold(owner: TestContext, name: string, args: Record<string, unknown>) {
      const earlier = await gateway.list("approvals?state=pending");
      const result = call(name, args);
      const [id = ""] = await waitingHolds(earlier.length + 1);
      owner.after(async () => {
        if ((await stateOf(id)) === "pending") await gateway.post(`approvals/${id}/deny`);
        await result;
        for (const grant of await gateway.list<{ id: string }>("grants"))
          await gateway.api("DELETE", `grants/${grant.id}`);
      });
      return { id, result };
    },

    /** Changes what a server offers, and has the gateway see it. */
    async offer(server: keyof typeof FIRST_OFFERS, offer: Offer): Promise<void> {
      writeFileSync(join(folder, "next"), JSON.stringify(offer));
      renameSync(join(folder, "next"), offerFile(server));
      await gateway.post(`mcp_servers/${server}/probe`);
    },
  };
}
