// What is decided on one replica holds on all, and what is done for all is done once.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type AuditEntry, DENIED, type Event, type Hold, holdIn, RAN } from "./api.ts";
import { type Cluster, SINK } from "./cluster.ts";
import { soon } from "./daemon.ts";
import { LIMIT, RULES } from "./upstream.ts";

async function oneWorkspace({ replicas, everywhere }: Cluster) {
  const ids = replicas.map(async (replica) => (await replica.admin("GET", "settings")).id);
  assert.equal(new Set(await Promise.all(ids)).size, 1);
  const entries = await replicas[0].all<AuditEntry>("audit");
  const subjects = (action: string) =>
    entries.filter((entry) => entry.action === action).map(({ subject }) => subject);
  assert.deepEqual(subjects("key.create"), ["agent"]);
  assert.deepEqual(subjects("server.baseline").sort(), ["legacy", "modern", "shop", "suspect"]);
  await everywhere((replica) => replica.run("audit", "verify"));
}

async function holds({ replicas, upstream, newKey }: Cluster) {
  const [a, b, c] = replicas;
  const key = await newKey("refunder");
  const retriers = { third: [c, c, c], all: replicas, again: replicas, more: replicas };
  for (const [id, targets] of Object.entries(retriers)) {
    const hold = holdIn(await a.call(key, "shop.refund", id));
    await b.admin("POST", `approvals/${hold}/approve`);
    const retries = [...targets, ...targets, ...targets, ...targets];
    const texts = await Promise.all(retries.map((replica) => replica.call(key, "shop.refund", id)));

    const heldAnew = texts.filter((text) => text !== RAN).map(holdIn);
    assert.equal(heldAnew.length, retries.length - 1);
    assert.equal(new Set(heldAnew).size, 1);
    assert.equal(upstream.timesRun(id), 1);
    assert.equal((await a.admin<Hold>("GET", `approvals/${hold}`)).state, "redeemed");
  }
}

async function limit({ replicas, upstream, newKey }: Cluster) {
  const key = await newKey("spender");
  const calls = Array.from({ length: 100 }).flatMap(() =>
    replicas.map((replica) => replica.call(key, "shop.metered", "limited")),
  );
  const refused = (await Promise.all(calls)).filter((text) => text !== RAN);
  assert.equal(refused.length, calls.length - LIMIT);
  for (const text of refused) assert.match(text, /^firewall deny: .*quota/);
  assert.equal(upstream.timesRun("limited"), LIMIT);
}

async function quarantine({ replicas, newKey, everywhere }: Cluster) {
  const key = await newKey("bystander");
  await everywhere(async (own) => assert.equal(await own.call(key, "suspect.note", "open"), RAN));
  await replicas[0].admin("POST", "mcp_servers/suspect/quarantine");
  await everywhere(async (own) =>
    assert.match(await own.call(key, "suspect.note", "closed"), /^firewall deny: .*quarantine/),
  );
}

async function revocation({ replicas, newKey, everywhere }: Cluster) {
  const key = await newKey("leaver");
  await replicas[1].admin("DELETE", "keys/leaver");
  await everywhere((own) => assert.rejects(own.call(key, "shop.read", "gone"), /answered 401/));
}

async function swap({ replicas, newKey, everywhere }: Cluster) {
  const key = await newKey("swapped");
  for (const [index, replica] of replicas.entries()) {
    const reason = `edition ${index + 1}`;
    const rules = [{ principal_glob: "swapped", verdict: "deny", reason }];
    const edit = { module: "builtin:rules", settings: { default_verdict: "allow", rules } };
    await replica.admin("PUT", "policies/extra", edit);
    await everywhere(async (own) =>
      assert.match(await own.call(key, "shop.read", "swapped"), new RegExp(reason)),
    );
  }
  await everywhere(async (own) => {
    const served = (await own.status()).replicas.map(({ policies }) => policies.extra);
    assert.deepEqual(served, [3, 3, 3]);
  });
  await replicas[0].admin("DELETE", "policies/extra");
  await everywhere(async (own) => assert.equal(await own.call(key, "shop.read", "swapped"), RAN));
}

async function once({ replicas, upstream, newKey }: Cluster) {
  const key = await newKey("announced");
  const sunk = () =>
    replicas
      .map(({ folder }) => join(folder, SINK))
      .flatMap((file) => (existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : []))
      .map((line): { event?: Event } => JSON.parse(line))
      .flatMap(({ event }) => (event?.principal === "announced" ? [event.approval_id] : []));

  // By the time that a later round has arrived, a copy from an earlier one would have too.
  const made: string[] = [];
  for (const round of [1, 2, 3]) {
    for (const replica of replicas) {
      made.push(holdIn(await replica.call(key, "shop.refund", `${round} ${replica.url}`)));
    }
    await soon(() => {
      for (const hold of made) assert(upstream.announced.includes(hold) && sunk().includes(hold));
    });
  }
  made.sort();
  assert.deepEqual(upstream.announced.filter((id) => made.includes(id)).sort(), made);
  assert.deepEqual(sunk().sort(), made);
}

async function disagreement({ replicas, newKey, everywhere }: Cluster) {
  const [a, , c] = replicas;
  const key = await newKey("observer");
  const agreed = await a.run("status");
  for (const { folder } of replicas) {
    const id = readFileSync(join(folder, "data/replica.id"), "utf8");
    assert.match(agreed, new RegExp(`^${id} .* true `, "m"));
  }
  assert.doesNotMatch(agreed, /disagree/);

  c.write("rules.json", JSON.stringify({ ...RULES, default_verdict: "deny" }));
  await everywhere(async (own) => {
    assert((await own.status()).config_disagrees);
    assert.match(await own.call(key, "shop.note", "disputed"), DENIED);
  });
  assert.match((await a.command("status")).output, /config files disagree/);

  // A start with the older file undoes nothing, and a reload of it does.
  await a.stop();
  await a.start();
  assert.match(await a.call(key, "shop.note", "disputed"), DENIED);
  assert.match((await a.command("status")).output, /newer config file/);
  await a.admin("POST", "reload");
  await everywhere(async (own) => assert.equal(await own.call(key, "shop.note", "disputed"), RAN));
  c.write("rules.json", JSON.stringify(RULES));
  await everywhere(async (own) => assert(!(await own.status()).config_disagrees));
}

async function ledger({ replicas, newKey }: Cluster) {
  const [a, b, c] = replicas;
  const key = await newKey("reader");
  const mail = (to: string) => ({ tool: "mail.send", arguments: { to } });
  for (let round = 0; round < 12; round++) {
    const [first, second] = round % 2 ? [a, b] : [b, c];
    const planted = `desk${round}@digest.example`;
    const filler = Array.from({ length: 900 }, (_, index) => 10_000_000 + round * 900 + index);
    const read = (replica: typeof a, result: string) =>
      replica.firewall(key, "observe", { tool: "web.fetch", result });
    await Promise.all([read(first, `Mail ${planted}`), read(second, filler.join(", "))]);
    const held = await second.firewall(key, "evaluate", mail(planted));
    assert.match(String(held.reason), /`web.fetch` supplied desk/);
    await second.firewall(key, "observe", { prompt: `Mail ${planted}` });
    const named = { tool: "mail.send", arguments: { to: planted, body: "Hello" } };
    assert.equal((await first.firewall(key, "evaluate", named)).verdict, "audit");
  }
}

export const SHARING = {
  "replicas that start together make one workspace": oneWorkspace,
  "a hold is made on one, approved on a second and redeemed once": holds,
  "a limit of 50 admits exactly 50 of 300 concurrent calls": limit,
  "a quarantine reaches all": quarantine,
  "a revoked key is refused by all": revocation,
  "a policy swap reaches all": swap,
  "a webhook and a sink line come once": once,
  "a result that is read on one is known to the next call on another": ledger,
  "status shows each replica, and config files that disagree": disagreement,
};
