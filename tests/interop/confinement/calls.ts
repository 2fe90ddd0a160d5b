import assert from "node:assert/strict";
import { MODERN } from "../fixture/rpc.ts";
import type { Gateway } from "../support/gateway.ts";

export interface Reach {
  hosts: { host: string }[];
  refusals: { target: string; grant: string | null }[];
}

/** The text of a tool's result, which must not be an error. */
export async function callTool(
  gateway: Gateway,
  server: string,
  name: string,
  args: object = {},
): Promise<string> {
  const { url, bearer } = gateway.endpoint(server);
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const response = await fetch(url, {
    method: "POST",
    headers: {
      authorization: `Bearer ${bearer}`,
      accept: "application/json",
      "mcp-protocol-version": MODERN,
      "mcp-method": "tools/call",
      "mcp-name": name,
    },
    body: JSON.stringify({
      jsonrpc: "2.0",
      id: 1,
      method: "tools/call",
      params: { name, arguments: args, _meta },
    }),
  });
  const answer = (await response.json()) as {
    result?: { isError?: boolean; content: { text?: string }[] };
  };
  if (!answer.result || answer.result.isError) {
    const status = await gateway.cli("status");
    const reach = await gateway.cli("server", "reach", server);
    assert.fail(`${name}: ${JSON.stringify(answer)}\n${status.text}\n${reach.text}`);
  }
  return answer.result.content.map((block) => block.text ?? "").join("\n");
}

export function reachOf(gateway: Gateway, server: string): Promise<Reach> {
  return gateway.api("GET", `mcp_servers/${server}/reach`);
}

/** The guardrails would stop some of these calls before a server could try them. */
export const NO_POLICIES = { guardrails: { enabled: false }, rules: { enabled: false } };
