// Three replicas on PostgreSQL, behind nginx, act as one gateway.

import { test } from "node:test";
import { startCluster } from "./replicas/cluster.ts";
import { DISRUPTIONS, outage, ruleSavedDuringOutage, underLoad } from "./replicas/faults.ts";
import { realClient, roundTrips } from "./replicas/routing.ts";
import { SHARING } from "./replicas/sharing.ts";
import { FULL_CLIENTS } from "./support/clients.ts";

test("three replicas", async (t) => {
  const cluster = await startCluster(t);
  for (const [name, check] of Object.entries(SHARING)) await t.test(name, () => check(cluster));
  for (const client of FULL_CLIENTS) {
    await t.test(`${client.name} works through nginx`, () => realClient(cluster, client));
  }
  await t.test("a call that changes replica between round trips", () => roundTrips(cluster));
  for (const [name, disrupt] of Object.entries(DISRUPTIONS)) {
    await t.test(`under load, ${name} loses and repeats nothing`, async (t) =>
      t.diagnostic(await underLoad(cluster, name, disrupt)),
    );
  }
  await t.test("with the database away calls are denied, and then resume", () => outage(cluster));
  await t.test("a rule that is saved meanwhile goes live", () => ruleSavedDuringOutage(cluster));
});
