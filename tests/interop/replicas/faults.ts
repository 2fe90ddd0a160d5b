// Replicas and the database stop and start while calls go on.

import assert from "node:assert/strict";
import { type Event, holdIn, RAN } from "./api.ts";
import type { Cluster } from "./cluster.ts";
import { Load } from "./load.ts";
import { RULES } from "./upstream.ts";

const NO_STORE = /^firewall deny: .*cannot use its store/;

type Disruption = (cluster: Cluster, load: Load) => Promise<void>;

export const DISRUPTIONS: Record<string, Disruption> = {
  "kill -9 of a replica": async ({ replicas: [, victim] }, load) => {
    await victim.kill();
    await load.advance();
    await victim.start();
  },
  "a restart of PostgreSQL": async ({ postgres }, load) => {
    await postgres.stop();
    await postgres.start();
    await load.advance();
    await postgres.crash();
    await postgres.start();
  },
  "a rolling restart": async ({ replicas }, load) => {
    for (const replica of replicas) {
      await replica.stop();
      await replica.start();
      await load.advance({ calls: 50, decisions: 2 });
    }
  },
};

/** Returns the counts. */
export async function underLoad(cluster: Cluster, name: string, disrupt: Disruption) {
  const keyName = name.replace(/\W+/g, "-");
  const load = new Load(cluster, keyName, await cluster.newKey(keyName));
  try {
    await load.advance();
    await disrupt(cluster, load);
    await load.advance();
  } finally {
    await load.stop();
  }
  return load.account();
}

export async function outage({ postgres, replicas, upstream, newKey, everywhere }: Cluster) {
  const key = await newKey("stranded");
  const hold = holdIn(await replicas[0].call(key, "shop.refund", "approved before"));
  await replicas[1].admin("POST", `approvals/${hold}/approve`);
  await postgres.stop();

  // Ordinary calls still run afterwards, so these denials did not wait for `max_staleness`.
  await Promise.all(
    replicas.map(async (replica) => {
      assert.match(await replica.call(key, "shop.refund", "approved before"), NO_STORE);
      assert.match(await replica.call(key, "shop.refund", "refused"), NO_STORE);
      assert.match(await replica.call(key, "shop.metered", "refused"), NO_STORE);
      await assert.rejects(replica.newKey("unborn"), /answered 503/);
      assert.equal(await replica.call(key, "shop.note", "meanwhile"), RAN);
      assert.equal(await replica.readiness(), 200);
    }),
  );
  await everywhere(async (replica) => assert.equal(await replica.readiness(), 503));
  for (const replica of replicas) {
    assert.match(await replica.call(key, "shop.read", "refused"), NO_STORE);
    assert.match(await replica.call(key, "shop.note", "refused"), NO_STORE);
    await assert.rejects(replica.all("keys"), /answered 503/);
  }
  assert.equal(upstream.timesRun("refused") + upstream.timesRun("approved before"), 0);

  await postgres.start();
  await everywhere(async (replica) => {
    assert.equal(await replica.readiness(), 200);
    assert.equal(await replica.call(key, "shop.metered", "resumed"), RAN);
  });
  assert.equal(await replicas[2].call(key, "shop.refund", "approved before"), RAN);
  await everywhere(async (replica) => {
    const events = await replica.all<Event>("events", { principal: "stranded", tool: "*.note" });
    assert.deepEqual(
      events.map((event) => `${event.arguments?.id} ${event.outcome}`),
      replicas.map(() => "meanwhile ok"),
    );
  });
}

export async function ruleSavedDuringOutage({ postgres, replicas, newKey, everywhere }: Cluster) {
  const key = await newKey("waiting");
  await postgres.stop();
  const rules = [
    { tool_name_glob: "shop.note", verdict: "deny", reason: "urgent" },
    ...RULES.rules,
  ];
  for (const replica of replicas) replica.write("rules.json", JSON.stringify({ ...RULES, rules }));
  await everywhere(async (replica) => assert.equal(await replica.readiness(), 503));

  await postgres.start();
  await everywhere(async (replica) => {
    assert.equal(await replica.readiness(), 200);
    assert.equal(await replica.call(key, "shop.note", "afterwards"), "firewall deny: urgent");
  });
}
