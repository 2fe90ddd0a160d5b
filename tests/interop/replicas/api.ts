// The two listeners of a gateway, or of the load balancer before several.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { type Fields, MODERN } from "../fixture/rpc.ts";

export const ADMIN_TOKEN = randomBytes(24).toString("hex");
export const RAN = "ran";
export const DENIED = /^firewall deny: /;
const REQUEST_TIMEOUT_MS = 60_000;

export interface Event {
  id: string;
  time: string;
  principal: string;
  tool: string;
  verdict: string;
  outcome: string;
  approval_id: string | null;
  arguments: { id?: string } | null;
}

export interface Hold {
  id: string;
  state: string;
  arguments: { id: string };
}

export interface AuditEntry {
  id: number;
  action: string;
  subject: string;
  hash: string;
}

export interface AuditReport {
  intact: boolean;
  entries: number;
  head: string;
}

export interface Status {
  config_disagrees: boolean;
  policies: Fields;
  verdicts: Record<string, number>;
  replicas: { id: string; ready: boolean; config_digest: string; policies: Fields }[];
}

export interface Reply {
  result?: Fields & { content?: { text: string }[] };
  error?: { message: string };
}

export class HttpError extends Error {}

async function send(url: string, token: string, init: RequestInit): Promise<string> {
  const response = await fetch(url, {
    ...init,
    headers: {
      ...init.headers,
      authorization: `Bearer ${token}`,
      "content-type": "application/json",
    },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  const body = await response.text();
  if (!response.ok) throw new HttpError(`${url} answered ${response.status}: ${body}`);
  return body;
}

export function holdIn(text: string): string {
  const id = /^firewall pending_approval: (hold_\w+)/.exec(text)?.[1];
  assert(id, `the call was not held: ${text}`);
  return id;
}

export class Api {
  readonly url: string;
  readonly adminUrl: string;

  constructor(port: number, adminPort: number) {
    this.url = `http://127.0.0.1:${port}`;
    this.adminUrl = `http://127.0.0.1:${adminPort}`;
  }

  async admin<T = Fields>(method: string, route: string, body?: unknown): Promise<T> {
    const url = `${this.adminUrl}/api/workspace/firewall/${route}`;
    const answer = await send(url, ADMIN_TOKEN, { method, body: JSON.stringify(body) });
    return JSON.parse(answer || "null");
  }

  /** Every page of a list. */
  async all<T = Fields>(route: string, query: Record<string, string> = {}): Promise<T[]> {
    const [items, search]: [T[], URLSearchParams] = [[], new URLSearchParams(query)];
    if (!search.has("limit")) search.set("limit", "1000");
    for (;;) {
      const page = await this.admin<{ items: T[]; next?: string }>("GET", `${route}?${search}`);
      items.push(...page.items);
      if (!page.next) return items;
      search.set("cursor", page.next);
    }
  }

  status(): Promise<Status> {
    return this.admin("GET", "status");
  }

  async readiness(): Promise<number> {
    const response = await fetch(`${this.url}/readyz`);
    await response.text();
    return response.status;
  }

  /** Posts to `observe` or `evaluate`, as an agent. */
  async firewall(key: string, route: string, body: Fields): Promise<Fields> {
    const init = { method: "POST", body: JSON.stringify(body) };
    return JSON.parse(await send(`${this.url}/api/v1/firewall/${route}`, key, init));
  }

  async newKey(name: string): Promise<string> {
    return (await this.admin<{ token: string }>("POST", "keys", { name })).token;
  }

  /** One round trip of a modern tool call. */
  async roundTrip(key: string, name: string, params: Fields): Promise<Reply> {
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": MODERN,
      "io.modelcontextprotocol/clientCapabilities": { elicitation: { form: {} } },
    };
    const method = "tools/call";
    const answer = await send(`${this.url}/mcp`, key, {
      method: "POST",
      headers: {
        accept: "application/json, text/event-stream",
        "mcp-protocol-version": MODERN,
        "mcp-method": method,
        "mcp-name": name,
      },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { name, ...params, _meta } }),
    });
    return JSON.parse([...answer.matchAll(/^data: ?(.+)$/gm)].at(-1)?.[1] ?? answer);
  }

  /** The text of the result or of the error. `tool` is as in `shop.note`. */
  async call(key: string, tool: string, id: string, more: Fields = {}): Promise<string> {
    const params = { arguments: { id, ...more } };
    return textIn(await this.roundTrip(key, tool.replace(".", "__"), params));
  }
}

export function textIn(reply: Reply): string {
  return reply.result?.content?.[0]?.text ?? reply.error?.message ?? JSON.stringify(reply);
}
