// What every store must do, whichever backend holds it.

import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { type AuditEntry, DENIED, type Event, type Hold, holdIn, RAN } from "./api.ts";
import { soon } from "./daemon.ts";
import { Instance, shopConfig } from "./instance.ts";
import { LIMIT, RULES, startUpstream } from "./upstream.ts";
import { contents, furnish } from "./workspace.ts";

/** The config keys that name a new, empty store. */
export type NewStore = () => Promise<object>;

const labels = (events: Event[]) => events.map((event) => event.arguments?.id);
const number = (event: Event | undefined) => Number(event?.id.split("-").at(-1));

async function setUp(t: TestContext, newStore: NewStore, config: object = {}) {
  const upstream = await startUpstream(t);
  const keys = { ...shopConfig(upstream), ...(await newStore()), ...config };
  const gateway = await (await Instance.create(t, keys)).start();
  return { upstream, gateway, key: await gateway.newKey("bot") };
}

async function survival(t: TestContext, newStore: NewStore) {
  const { upstream, gateway, key } = await setUp(t, newStore);
  const { revokedKey } = await furnish(gateway, key);
  const before = await contents(gateway);
  const stalled = assert.rejects(gateway.call(key, "shop.stall", "under way"));
  await soon(() => assert.equal(upstream.timesRun("under way"), 1));
  await gateway.kill();
  await stalled;
  await gateway.start();

  const after = await contents(gateway);
  const last = after.events.shift();
  assert.deepEqual([last?.arguments?.id, last?.outcome], ["under way", "unknown"]);
  assert.deepEqual(after, before);
  await assert.rejects(gateway.call(revokedKey, "shop.note", "revoked"), /answered 401/);
  assert.equal(await gateway.call(key, "shop.refund", "approved"), RAN);
}

async function events(t: TestContext, newStore: NewStore) {
  const { gateway, key } = await setUp(t, newStore);
  const other = await gateway.newKey("other");
  await gateway.call(key, "shop.read", "allowed");
  await gateway.call(key, "shop.note", "a");
  await gateway.call(other, "shop.fail", "b");
  await gateway.call(key, "shop.erase", "c");
  // So that no earlier event has the same millisecond.
  await sleep(5);
  await gateway.call(other, "shop.refund", "d");
  const settings = { ...RULES, default_verdict: "deny" };
  await gateway.admin("PUT", "policies/rules/candidate", { settings });
  await gateway.call(other, "shop.note", "e");

  const all = await gateway.all<Event>("events");
  assert.deepEqual(
    all.map((event) => [event.principal, event.tool, event.verdict, event.outcome].join(" ")),
    [
      "other shop.note audit ok",
      "other shop.refund pending_approval not_sent",
      "bot shop.erase deny not_sent",
      "other shop.fail audit error",
      "bot shop.note audit ok",
    ],
  );
  const [, d, , b] = all;
  assert(d && b);
  assert.deepEqual(await gateway.admin("GET", `events/${d.id}`), d);
  await assert.rejects(gateway.admin("GET", `events/${d.id}0`), /answered 404/);

  const picks: [Record<string, string>, string][] = [
    [{}, "edcba"],
    [{ verdict: "audit" }, "eba"],
    [{ verdict: "sanitize" }, ""],
    [{ outcome: "not_sent" }, "dc"],
    [{ outcome: "error" }, "b"],
    [{ tool: "shop.{note,erase}" }, "eca"],
    [{ tool: "absent.*" }, ""],
    [{ principal: "o*" }, "edb"],
    [{ principal: "other", tool: "*.note", verdict: "audit", outcome: "ok" }, "e"],
    [{ since: d.time }, "ed"],
    [{ until: d.time }, "cba"],
    [{ differs: "true" }, "e"],
    [{ after: b.id }, "cde"],
    [{ after: b.id, principal: "other" }, "de"],
  ];
  for (const [filter, expected] of picks) {
    for (const limit of ["1", "2", "100"]) {
      const query = { ...filter, limit };
      const found = await gateway.all<Event>("events", query);
      assert.equal(labels(found).join(""), expected, JSON.stringify(query));
    }
  }
}

async function retentionByAge(t: TestContext, newStore: NewStore) {
  const { gateway, key } = await setUp(t, newStore);
  for (const id of ["a", "b", "c"]) await gateway.call(key, "shop.note", id);
  assert.deepEqual(labels(await gateway.all("events")), ["c", "b", "a"]);
  gateway.configure({ events: { max_age: "1s" } });
  await soon(async () => assert.deepEqual(await gateway.all("events"), []));

  await gateway.kill();
  gateway.configure({ events: {} });
  await gateway.start();
  await gateway.call(key, "shop.note", "d");
  assert.deepEqual((await gateway.all<Event>("events")).map(number), [4], "an id was used again");
}

async function retentionBySize(t: TestContext, newStore: NewStore) {
  const [count, size, most] = [160, 8000, 800_000];
  const { gateway, key } = await setUp(t, newStore, { events: { max_size: `${most}B` } });
  const padding = "x ".repeat(size / 2);
  for (let sent = 0; sent < count; sent += 16) {
    const calls = Array.from({ length: 16 }, () =>
      gateway.call(key, "shop.note", "large", { padding }),
    );
    await Promise.all(calls);
  }
  await soon(async () => {
    const [oldest] = (await gateway.admin<{ items: Event[] }>("GET", "events?after=0&limit=1"))
      .items;
    assert((count + 1 - number(oldest)) * size <= most, `the oldest is ${oldest?.id}`);
  });
  const kept = (await gateway.all<Event>("events")).map(number);
  assert(kept.length * size > most / 2, `only ${kept.length} events are left`);
  assert.deepEqual(
    kept,
    kept.map((_, index) => count - index),
  );
}

async function auditChain(t: TestContext, newStore: NewStore) {
  const { gateway } = await setUp(t, newStore);
  const names = Array.from({ length: 20 }, (_, index) => `key-${index}`);
  await Promise.all(names.map((name) => gateway.newKey(name)));
  await gateway.kill();
  await gateway.start();
  await gateway.admin("DELETE", "keys/key-0");

  const entries = await gateway.all<AuditEntry & { previous: string }>("audit", { limit: "7" });
  for (const [index, entry] of entries.entries()) {
    assert.equal(entry.id, entries.length - index);
    assert.equal(entry.previous, entries[index + 1]?.hash ?? null);
  }
  const named = entries.map(({ subject }) => subject).filter((name) => name.startsWith("key-"));
  assert.deepEqual(named.sort(), [...names, "key-0"].sort());
  assert.deepEqual(await gateway.admin("GET", "audit/verify"), {
    intact: true,
    entries: entries.length,
    head: entries[0]?.hash,
    fault: null,
  });
}

async function holds(t: TestContext, newStore: NewStore) {
  const { upstream, gateway, key } = await setUp(t, newStore);
  const race = () =>
    Promise.all(Array.from({ length: 12 }, () => gateway.call(key, "shop.refund", "once")));
  const [first, ...others] = new Set((await race()).map(holdIn));
  assert.deepEqual(others, [], "one call made several holds");
  await gateway.admin("POST", `approvals/${first}/approve`);
  await assert.rejects(gateway.admin("POST", `approvals/${first}/deny`), /answered 409/);

  assert.equal((await race()).filter((text) => text === RAN).length, 1);
  await gateway.kill();
  await gateway.start();
  assert.notEqual(holdIn(await gateway.call(key, "shop.refund", "once")), first);
  assert.equal((await gateway.admin<Hold>("GET", `approvals/${first}`)).state, "redeemed");
  assert.equal(upstream.timesRun("once"), 1);
}

async function counters(t: TestContext, newStore: NewStore) {
  const { upstream, gateway, key } = await setUp(t, newStore);
  const burst = (length: number) =>
    Promise.all(Array.from({ length }, () => gateway.call(key, "shop.metered", "counted")));
  assert.deepEqual(new Set(await burst(LIMIT - 20)), new Set([RAN]));
  await gateway.kill();
  await gateway.start();

  const refused = (await burst(60)).filter((text) => text !== RAN);
  assert.equal(refused.length, 40);
  for (const text of refused) assert.match(text, DENIED);
  assert.equal(upstream.timesRun("counted"), LIMIT);
  assert.equal(await gateway.call(await gateway.newKey("other"), "shop.metered", "own"), RAN);
}

export const BEHAVIOURS = {
  "the oldest events go when they are too old": retentionByAge,
  "the oldest events go when the total is too large": retentionBySize,
  "records, blobs and events survive kill -9": survival,
  "events have outcomes, and are filtered and paged": events,
  "concurrent changes make one audit chain": auditChain,
  "an approval is spent once": holds,
  "a counter is exact, and survives kill -9": counters,
};
