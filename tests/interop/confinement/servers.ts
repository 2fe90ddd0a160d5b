// The real servers under the default sandbox, and then under what `server confine` proposes for each.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import type { Command } from "../drivers/job.ts";
import { startGateway } from "../support/gateway.ts";
import { SUITE, tempFolder, venvProgram } from "../support/paths.ts";
import { execute, node } from "../support/process.ts";
import { filesystemServer, gitServer, memoryServer, timeServer } from "../support/servers.ts";
import { createProject, createRepository, git } from "../support/workspace.ts";
import { callTool, reachOf } from "./calls.ts";
import { FAR, listen } from "./hosts.ts";

type Call = (tool: string, args?: object) => Promise<string>;

interface Use {
  command: Command;
  work(call: Call, round: string): Promise<void>;
}

const PAGE = "<title>Planted</title><article><h1>Tides</h1><p>High water is at noon.</p></article>";

const USES: Record<string, (page: string) => Use | Promise<Use>> = {
  filesystem() {
    const folder = createProject("first");
    return {
      command: filesystemServer(folder),
      async work(call, round) {
        const [draft, moved] = [join(folder, round, "draft.txt"), join(folder, `${round}.txt`)];
        await call("create_directory", { path: join(folder, round) });
        await call("write_file", { path: draft, content: "one" });
        await call("edit_file", { path: draft, edits: [{ oldText: "one", newText: "two" }] });
        await call("move_file", { source: draft, destination: moved });
        assert.equal(await call("read_text_file", { path: moved }), "two");
        assert.match(await call("directory_tree", { path: folder }), /notes\.txt/);
      },
    };
  },
  git() {
    const repo_path = createRepository();
    return {
      command: gitServer(repo_path),
      async work(call, round) {
        await call("git_create_branch", { repo_path, branch_name: round });
        await call("git_checkout", { repo_path, branch_name: round });
        writeFileSync(join(repo_path, `${round}.txt`), round);
        await call("git_add", { repo_path, files: [`${round}.txt`] });
        await call("git_commit", { repo_path, message: round });
        assert.match(await call("git_status", { repo_path }), /nothing to commit/);
        assert.equal(git(repo_path, "log", "-1", "--format=%s"), round);
      },
    };
  },
  memory() {
    const command = memoryServer();
    return {
      command,
      async work(call, round) {
        await call("create_entities", {
          entities: [{ name: round, entityType: "round", observations: [] }],
        });
        assert.match(await call("read_graph"), /default/);
        assert.match(readFileSync(command.env?.MEMORY_FILE_PATH ?? "", "utf8"), new RegExp(round));
      },
    };
  },
  time: () => ({
    command: timeServer(),
    async work(call) {
      assert.match(await call("get_current_time", { timezone: "Asia/Tokyo" }), /\+09:00/);
    },
  }),
  fetch: (url) => ({
    command: { command: venvProgram("mcp-server-fetch"), args: [] },
    async work(call) {
      assert.match(await call("fetch", { url }), /High water is at noon/);
    },
  }),
  async playwright(url) {
    const browser = (
      await execute({ command: "sh", args: ["-c", "command -v chromium"] })
    ).stdout.trim();
    // The tests are root in their namespace, and Chromium's own sandbox refuses root.
    const options = ["--headless", "--no-sandbox", "--executable-path", browser];
    return {
      command: node(join(SUITE, "node_modules/@playwright/mcp/cli.js"), ...options),
      async work(call) {
        await call("browser_navigate", { url });
        assert.match(await call("browser_snapshot"), /High water is at noon/);
        await call("browser_take_screenshot", { type: "png" });
      },
    };
  },
};

for (const [name, prepare] of Object.entries(USES)) {
  test(`the ${name} server works by default, and under what is proposed for it`, async (t) => {
    const site = createServer((request, response) => {
      response
        .writeHead(request.url === "/" ? 200 : 404, { "content-type": "text/html" })
        .end(PAGE);
    });
    const { command, work } = await prepare(`http://tides.test:${await listen(t, site, FAR)}/`);
    const HOME = tempFolder();
    for (const folder of [".ssh", ".config/chromium", ".cache"])
      mkdirSync(join(HOME, folder), { recursive: true });
    writeFileSync(join(HOME, ".gitconfig"), "[core]\nabbrev = 9\n");
    const gateway = await startGateway(t, { servers: { [name]: command } }, {}, { env: { HOME } });
    const call: Call = (tool, args) => callTool(gateway, name, tool, args);
    const sandbox = async () =>
      (await gateway.api<{ sandbox: object }>("GET", `mcp_servers/${name}`)).sandbox;

    assert.deepEqual(await sandbox(), { level: "namespaces", declared: false, note: null });
    await work(call, "default");
    assert.deepEqual((await reachOf(gateway, name)).refusals, []);
    const confined = await gateway.cli("server", "confine", name, "--yes");
    assert.equal(confined.code, 0, confined.text);
    await gateway.post(`mcp_servers/${name}/probe`);
    assert.deepEqual(await sandbox(), { level: "namespaces", declared: true, note: null });
    await work(call, "declared");
  });
}
