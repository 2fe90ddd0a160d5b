// Fills the shared cache with optimised code, which no test's gateway lives long enough to make.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { ENV } from "./gateway.ts";
import { binary, STATE, tempFolder } from "./paths.ts";
import { toToml } from "./toml.ts";

const folder = tempFolder();
writeFileSync(join(folder, "callgate.toml"), toToml({ cache_dir: join(STATE, "cache") }));
writeFileSync(join(folder, "tests.yaml"), "tests: [{ tool: a.b, verdict: audit }]");
execFileSync(
  binary("CALLGATE_BIN"),
  ["policy", "bench", "tests.yaml", "--config", "callgate.toml"],
  { cwd: folder, env: ENV },
);
