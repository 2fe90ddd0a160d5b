// One suite of store behaviour on both backends, and what only PostgreSQL has.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { BEHAVIOURS, type NewStore } from "./replicas/behaviour.ts";
import { DATABASE_BEHAVIOURS } from "./replicas/database.ts";
import { moveThereAndBack } from "./replicas/moving.ts";
import { Postgres } from "./replicas/postgres.ts";
import { execute } from "./support/process.ts";

const CONTRACT = fileURLToPath(
  new URL("../../target/debug/examples/store-contract", import.meta.url),
);

// The retention tests mostly wait for the gateway's next sweep, so others run beside them.
test("the store", { concurrency: 4 }, async (t) => {
  const postgres = await Postgres.create(t);
  const backends: Record<string, NewStore> = {
    redb: async () => ({}),
    PostgreSQL: async () => ({ store: postgres.url(await postgres.newDatabase()) }),
  };
  await Promise.all([
    ...Object.entries(BEHAVIOURS).flatMap(([name, check]) =>
      Object.entries(backends).map(([backend, newStore]) =>
        t.test(`${backend}: ${name}`, (t) => check(t, newStore)),
      ),
    ),
    ...Object.entries(DATABASE_BEHAVIOURS).map(([name, check]) =>
      t.test(`PostgreSQL: ${name}`, (t) => check(t, postgres)),
    ),
    t.test("a backup moves from redb to PostgreSQL and back, whole", (t) =>
      moveThereAndBack(t, postgres),
    ),
  ]);
});

test("PostgreSQL keeps the stores' contract", async (t) => {
  const postgres = await Postgres.create(t);
  const cases = (await execute({ command: CONTRACT, args: [] })).stdout.trim().split("\n");
  assert.ok(cases.length > 1);
  for (const name of cases) {
    await t.test(name, async () => {
      const ran = await execute({
        command: CONTRACT,
        args: [name, postgres.url(await postgres.newDatabase())],
      });
      assert.equal(ran.code, 0, ran.stderr);
    });
  }
});
