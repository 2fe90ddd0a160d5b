// Follows the three guides as a new user would, and checks the whole manual's commands and links.
//
// A block of a guide is one of these, or is listed under `notRun`. Any other fails the test.
// - `sh`: typed into one bash, on a terminal. A lone `callgate serve` gets a process of its own.
// - `text`: lines that the commands before it must print, with `...` for any text.
// - A file, whose first line is the comment `PATH` or `add to PATH`.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { checkCommands } from "./guides/commands.ts";
import { follow, type Substitutions } from "./guides/follow.ts";
import { checkLinks } from "./guides/links.ts";
import { REPOSITORY } from "./guides/markdown.ts";
import { DEFAULT_CONFIG, type Reader } from "./guides/reader.ts";
import { logIn, startRegistry } from "./packs/registry.ts";
import { npmFile, tempFolder } from "./support/paths.ts";
import { eventually } from "./support/poll.ts";
import { filesystemServer } from "./support/servers.ts";
import { toToml } from "./support/toml.ts";

const HOLD_TIMEOUT_MS = 30_000;

const EXAMPLES: Substitutions = {
  "127.0.0.1:8640": (reader) => reader.gateway?.agents,
  "127.0.0.1:8641": (reader) => reader.gateway?.operators,
  "registry.example": (reader) => reader.registry,
  "oras push": () => "oras push --plain-http",
  '"npx"': () => JSON.stringify(process.execPath),
  '"-y", "@modelcontextprotocol/server-filesystem"': () =>
    JSON.stringify(npmFile("server-filesystem")),
  "policies/packs/": () => `${REPOSITORY}/policies/packs/`,
  // The quickest to build. tests/policies/run builds the others.
  "--language rust": () => "--language python",
  // What a reader copies from earlier output.
  HOLD: (reader) => reader.copy(/hold_\w+/),
  EVENT_ID: (reader) => reader.copy(/\b[0-9a-f]{8}-\d+\b/),
  OLD_KEY_ID: (reader) => publicKey(reader, "acme").id,
  KEY_ID: (reader) => publicKey(reader, "next").id,
  "RWS...": (reader) => publicKey(reader, "next").key,
  "sha256:...": (reader) => reader.copy(/sha256:\w{64}/),
};

describe("the guides", { concurrency: true }, () => {
  test("operators", (t) =>
    follow(t, {
      page: "docs/operating.md",
      substitutions: EXAMPLES,
      before: {
        "callgate approval list": awaitHold,
        "callgate server probe files": (reader) => reader.reload(),
      },
    }));

  test("policy authors", (t) =>
    follow(t, {
      page: "docs/policies.md",
      substitutions: EXAMPLES,
      notRun: {
        "fn configure(settings: Self, setup: &mut Setup) -> Result<Self, SettingsError> {":
          "it is an excerpt of the Rust template",
        "use callgate_sdk::{Check, Condition};":
          "it is an excerpt, which tests/policies/run builds",
      },
    }));

  test("vendors", (t) =>
    follow(t, {
      page: "docs/packs.md",
      substitutions: EXAMPLES,
      notRun: { "{": "it is a manifest with shortened digests" },
      before: {
        "# tidy/pack.toml": openRegistry,
        "callgate trust add acme --key acme.pub": serveDisk,
        "tar --format=ustar -cf tidy.pack manifest.json README.md settings.json tests.json": unpack,
      },
    }));
});

test("every callgate command in the manual has real subcommands and flags", checkCommands);
test("every relative link in the manual leads to a file and a heading", checkLinks);

function awaitHold(reader: Reader): Promise<void> {
  const isHeld = async () => assert.match(await reader.callgate("approval", "list"), /hold_/);
  return eventually(isHeld, HOLD_TIMEOUT_MS);
}

async function openRegistry(reader: Reader): Promise<void> {
  reader.registry = (await startRegistry(reader.t)).host;
  logIn(reader, reader.registry);
}

function serveDisk(reader: Reader): Promise<void> {
  reader.write(DEFAULT_CONFIG, toToml({ servers: { disk: filesystemServer(tempFolder()) } }));
  return reader.serve("callgate serve");
}

function unpack(reader: Reader): Promise<string> {
  return reader.terminal.run("tar -xf tidy-1.0.0.pack");
}

function publicKey(reader: Reader, name: string): { id?: string; key?: string } {
  const [comment, key] = String(reader.read(`work/${name}.pub`)).split("\n");
  return { id: comment?.split(" ").at(-1), key };
}
