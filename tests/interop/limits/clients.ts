// Limits on what an agent sends.

import { LEGACY } from "../fixture/rpc.ts";
import { ask } from "../oauth/http.ts";
import { KiB, MiB } from "./capped.ts";
import { adding, type Limit, letters, nested, padded, times } from "./limit.ts";
import { EVALUATE, exchange, head, initialize, RAN, type Stage, shown } from "./stage.ts";

const CALL = '{"tool":"agent.read"}';
const JUDGED = /\b200 .*"verdict":"audit"/s;
const CLOSE = "connection: close";

const ping = (id: number) => ({ jsonrpc: "2.0", id, method: "ping" });

async function lastEvent({ admin }: Stage): Promise<string> {
  return admin("GET events?limit=1");
}

/** Tokens grow by one or two bytes at a time, so this is the nearest one that is no shorter. */
function tokenOf({ token }: Stage, bytes: number): string {
  let filler = Math.floor((bytes - token({ filler: "" }).length) * 0.75) - 2;
  while (token({ filler: letters(filler) }).length < bytes) filler++;
  return token({ filler: letters(filler) });
}

function present({ post }: Stage, token: string): Promise<string> {
  return post(EVALUATE, CALL, { authorization: `Bearer ${token}` });
}

export const CLIENT_LIMITS: Limit<Stage>[] = [
  {
    row: "Request from an agent",
    part: "with no length announced",
    most: 8 * MiB,
    send({ gateway, key }, size) {
      const start = head(EVALUATE, key, CLOSE, "transfer-encoding: chunked");
      return exchange(
        gateway.url,
        `${start}${size.toString(16)}\r\n${padded(CALL, size)}\r\n0\r\n\r\n`,
      );
    },
    within: JUDGED,
    past: / 413 .*larger than the limit of 8MiB/s,
  },
  {
    row: "A request's headers",
    part: "number",
    most: 100,
    send({ gateway, key }, size) {
      const more = times(size - 4, (index) => `x-${index}: x`);
      const start = head(EVALUATE, key, CLOSE, `content-length: ${CALL.length}`, ...more);
      return exchange(gateway.url, start + CALL);
    },
    within: JUDGED,
    past: / 431 Request Header Fields Too Large/,
  },
  {
    row: "A request's headers",
    part: "bytes, with no end yet",
    most: 408 * KiB - 1,
    send: ({ gateway }, size) => exchange(gateway.url, padded("POST /mcp HTTP/1.1\r\nx: x", size)),
    past: / 431 Request Header Fields Too Large/,
  },
  {
    row: "A request's path and query",
    most: 65_534,
    send: ({ gateway }, size) => exchange(gateway.url, head(`/${letters(size - 1)}`, "", CLOSE)),
    within: / 40[14] /,
    past: / 414 URI Too Long/,
  },
  {
    row: "Nesting of a request or a definition",
    part: "request",
    most: 128,
    send: ({ call }, size) => call("web", { deep: JSON.parse(nested(size - 3)) }),
    within: RAN,
    past: /^400 .*nests deeper than 128 levels/,
  },
  {
    row: "Messages in a batch",
    most: 100,
    send: async ({ post, session }, size) =>
      post("/mcp", times(size, ping), await session("2025-03-26")),
    within: /^200 .*"id":99,"result"/s,
    past: /^400 .*a batch holds 1 to 100 messages/,
  },
  {
    row: "Sessions of one caller",
    most: 10_000,
    async send({ gateway, post, session }, size) {
      const { token } = await gateway.api<{ token: string }>("POST", "keys", {
        name: `of-${size}`,
      });
      const caller = { authorization: `Bearer ${token}` };
      const first = await session(LEGACY, caller);
      const body = JSON.stringify(initialize(LEGACY));
      const request = (...more: string[]) =>
        head("/mcp/web", token, `content-length: ${body.length}`, ...more) + body;
      await exchange(gateway.url, request().repeat(size - 2) + request(CLOSE));
      return post("/mcp", ping(1), { ...caller, ...first });
    },
    past: /^404 .*the session has ended; initialize again/,
  },
  {
    row: "`Callgate-Session` header",
    most: 200,
    async send(stage, size) {
      await stage.call("web", {}, { "callgate-session": letters(size) });
      return lastEvent(stage);
    },
    within: /"session":"x{200}"/,
    past: /"session":null/,
  },
  {
    row: "Resource URI",
    most: 16 * KiB,
    send: ({ rpc }, size) =>
      rpc("resources/read", { uri: `a:${letters(size - 2)}` }, {}, "/mcp/child"),
    within: /^200 .*"contents":\[\]/s,
    past: /-32602.*the URI is longer than 16 KiB/,
  },
  {
    row: "Resources that one client follows",
    most: 1000,
    send({ rpc }, size) {
      const resourceSubscriptions = times(size, (index) => `a:${index}`);
      return rpc("subscriptions/listen", { notifications: { resourceSubscriptions } });
    },
    past: /-32602.*at most 1000 resources/,
  },
  ...["tool", "session"].map(
    (part): Limit<Stage> => ({
      row: "Evaluate route: `tool`, `session`",
      part,
      most: 200,
      send: ({ evaluate }, size) => evaluate({ tool: "agent.read", [part]: letters(size) }),
      within: JUDGED,
      past: new RegExp(`^400 .*\`${part}\` is 1 to 200 bytes`),
    }),
  ),
  {
    row: "A token from the identity provider",
    most: 16 * KiB,
    send: (stage, size) => present(stage, tokenOf(stage, size > 16 * KiB ? size : size - 1)),
    within: JUDGED,
    past: /^401 /,
  },
  {
    row: "The name in such a token",
    most: 200,
    send: (stage, size) => present(stage, stage.token({ sub: letters(size) })),
    within: JUDGED,
    past: /^401 /,
  },
  {
    row: "Sessions and links of one key or person",
    most: 20,
    async send({ gateway }, size) {
      const holder = { name: `linked-${size}`, role: "member" };
      const { token } = await gateway.api<{ token: string }>("POST", "keys", holder);
      const newLink = async () => (await ask(gateway, token, "POST console_links")).json();
      const link = /[0-9a-f]{64}/.exec((await newLink()).url)?.[0];
      for (let count = 1; count < size; count++) await newLink();
      const headers = { "content-type": "application/json", origin: gateway.adminUrl };
      const request = { method: "POST", headers, body: JSON.stringify({ link }) };
      return shown(fetch(`${gateway.adminUrl}/session`, request));
    },
    within: /^20\d /,
    past: /^401 .*expired or revoked/,
  },
  {
    row: "Counter uses in one evaluation; a counter's key",
    part: "key",
    most: 256,
    send: ({ evaluate }, size) => evaluate({ tool: `agent.count${size}` }),
    within: JUDGED,
    past: /"deny".*a counter's key is longer than 256 bytes/,
  },
  {
    row: "A shell script in the guardrails and `read_as`",
    part: "substitutions",
    most: 12,
    send({ evaluate }, size) {
      const command = `${"echo $(".repeat(size)}ls${")".repeat(size)}`;
      return evaluate({ tool: "agent.Bash", arguments: { command } });
    },
    within: JUDGED,
    past: /nests too deeply, or expands/,
  },
  {
    row: "Short form of arguments",
    part: "bytes",
    most: 200,
    async send(stage, size) {
      await stage.evaluate({ tool: "agent.read", arguments: { text: letters(size) } });
      return lastEvent(stage);
    },
    within: /"text":"x{200}"/,
    past: /"text":"x{200}…"/,
  },
  {
    row: "Short form of arguments",
    part: "values",
    most: 60,
    async send(stage, size) {
      const list = times(size - 2, (index) => index + 3);
      await stage.evaluate({ tool: "agent.read", arguments: { list } });
      return lastEvent(stage);
    },
    within: /,59,60\]/,
    past: /,59,60\]/,
  },
  {
    row: "Arguments kept with an event",
    most: 64 * KiB,
    async send({ evaluate, gateway, command }, size) {
      await evaluate({ tool: "agent.read", arguments: { a: letters(size - '{"a":""}'.length) } });
      const [event] = await gateway.list<{ id: string }>("events?limit=1");
      return command(["policy", "eval", "--event", `${event?.id}`]);
    },
    within: /^exit 0\naudit/,
    past: /^exit 1\n.*its arguments were too large to keep/,
  },
  {
    row: "Unreviewed skills that one caller has named",
    most: 200,
    send: adding(({ evaluate }, index) => evaluate({ tool: "agent.read", skill: `s${index}` })),
    past: /"deny".*has named 200 skills that wait for review/,
  },
];
