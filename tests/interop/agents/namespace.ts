import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readlinkSync } from "node:fs";
import { networkInterfaces } from "node:os";

/** Holds the network namespace that the test file was started in. */
const OUTER = "INTEROP_OUTER_NETWORK";

/**
 * Runs this test file again in a network namespace that has only loopback, so that an agent can
 * reach no real service. It returns only in there.
 */
export function confineToLoopback(): void {
  const current = readlinkSync("/proc/self/ns/net");
  if (process.env[OUTER] === undefined) process.exit(runConfined(current));
  assert.notEqual(current, process.env[OUTER], "the tests have no network namespace of their own");
  assert.deepEqual(Object.keys(networkInterfaces()), ["lo"]);
}

function runConfined(outer: string): number {
  // The user namespace lets someone who is not root bring loopback up.
  const namespaces = ["--user", "--map-root-user", "--net", "--mount"];
  const setUp = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"];
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const { status, error } = spawnSync("unshare", [...namespaces, ...setUp, ...again], {
    env: { ...process.env, [OUTER]: outer },
    stdio: "inherit",
  });
  assert.ifError(error);
  return status ?? 1;
}
