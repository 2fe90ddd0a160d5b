// Real servers, clients and installers in Callgate's sandbox, where only loopback is in reach.

import { confineToLoopback } from "./agents/namespace.ts";
import { FAR, LINK_LOCAL, plantHosts } from "./confinement/hosts.ts";

confineToLoopback();
plantHosts({
  "tides.test": FAR,
  "other.test": FAR,
  "near.test": "127.0.0.1",
  "instance.test": LINK_LOCAL,
});

await import("./confinement/servers.ts");
await import("./confinement/names.ts");
await import("./confinement/packages.ts");
