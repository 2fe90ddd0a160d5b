// Test hosts, in the test file's own network and mount namespaces.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import type { AddressInfo, Server } from "node:net";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { tempFolder } from "../support/paths.ts";

/** Looks public, as a server that fetches pages demands. Here it is an address of loopback. */
export const FAR = "93.184.216.34";
export const LINK_LOCAL = "169.254.7.7";

export function plantHosts(names: Record<string, string>): void {
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  for (const address of [FAR, LINK_LOCAL]) {
    execFileSync("ip", ["address", "add", `${address}/32`, "dev", "lo"], { env });
  }
  const lines = Object.entries({ localhost: "127.0.0.1", ...names }).map(
    ([name, address]) => `${address} ${name}\n`,
  );
  const files = { hosts: lines.join(""), "resolv.conf": "nameserver 127.0.0.1\n" };
  for (const [name, text] of Object.entries(files)) {
    const file = join(tempFolder(), name);
    writeFileSync(file, text);
    execFileSync("mount", ["--bind", file, `/etc/${name}`], { env });
  }
}

/** Returns the port. */
export async function listen(
  t: TestContext,
  server: Server,
  address: string,
  port = 0,
): Promise<number> {
  await once(server.listen(port, address), "listening");
  server.unref();
  t.after(() => server.close());
  return (server.address() as AddressInfo).port;
}
