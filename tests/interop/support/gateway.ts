import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import type { Command } from "../drivers/job.ts";
import { binary, STATE, tempFolder } from "./paths.ts";
import { eventually } from "./poll.ts";
import { execute } from "./process.ts";
import { toToml } from "./toml.ts";

const READY_TIMEOUT_MS = 90_000;
const STOP_TIMEOUT_MS = 30_000;

// Cached policies are authenticated with this key, so a fixed one lets runs share the cache.
export const ENV = { CALLGATE_SECRET_KEY: "0123456789abcdef".repeat(4) };

export interface Gateway {
  url: string;
  adminUrl: string;
  adminToken: string;
  /** The folder that holds the config file and the data folder. */
  folder: string;
  configFile: string;
  /** The MCP endpoint of one server, or of all of them. */
  endpoint(server?: string): { url: string; bearer: string };
  /** The `callgate connect` command for one server, as a client in `cwd` would launch it. */
  connect(server: string, cwd: string): Command;
  /** Calls the admin API as the Admin, and fails unless it answers with success. */
  api<T = unknown>(method: string, route: string, body?: unknown): Promise<T>;
  /** The first page of a list in the admin API. */
  list<T>(route: string): Promise<T[]>;
  post(route: string): Promise<void>;
  /** Runs a command as the Admin, and returns all that it printed. */
  cli(...args: string[]): Promise<{ code: number | null; text: string }>;
  stop(): Promise<void>;
}

export interface Surroundings {
  /** An earlier gateway's, to start that one again. */
  folder?: string;
  env?: Record<string, string>;
}

async function stop(child: ChildProcess): Promise<void> {
  if (child.exitCode === null && child.signalCode === null) {
    child.kill("SIGTERM");
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_TIMEOUT_MS);
    await once(child, "exit");
    clearTimeout(timer);
  }
  assert.equal(child.signalCode ?? child.exitCode, 0, "the gateway did not stop cleanly");
}

async function fetchOk(url: string, init?: RequestInit): Promise<string> {
  const response = await fetch(url, init);
  const body = await response.text();
  assert(response.ok, `${url} answered ${response.status}: ${body}`);
  return body;
}

/** Runs `callgate serve` until the test ends, with `files` beside its config file. */
export async function startGateway(
  t: TestContext,
  config: object,
  files: Record<string, string> = {},
  { folder = tempFolder(), env = {} }: Surroundings = {},
): Promise<Gateway> {
  const configFile = join(folder, "callgate.toml");
  const base = {
    listen: "127.0.0.1:0",
    admin_listen: "127.0.0.1:0",
    data_dir: "data",
    cache_dir: join(STATE, "cache"),
  };
  writeFileSync(configFile, toToml({ ...base, ...config }));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  const readData = (name: string) => readFileSync(join(folder, base.data_dir, name), "utf8").trim();

  const command = binary("CALLGATE_BIN");
  const child = spawn(command, ["serve", "--config", configFile], {
    env: { PATH: process.env.PATH, HOME: process.env.HOME, ...ENV, ...env },
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exited = new AbortController();
  child.once("exit", (code, signal) =>
    exited.abort(new Error(`the gateway exited: ${signal ?? code}`)),
  );
  t.after(() => stop(child));

  const { url, admin_url } = await eventually(
    async () => {
      const bound: { pid: number; url: string; admin_url: string } = JSON.parse(
        readData("gateway.json"),
      );
      assert.equal(bound.pid, child.pid);
      await fetchOk(`${bound.url}/readyz`);
      return bound;
    },
    READY_TIMEOUT_MS,
    exited.signal,
  );
  const adminToken = readData("admin.token");
  async function api<T>(method: string, route: string, body?: unknown): Promise<T> {
    const answer = await fetchOk(`${admin_url}/api/workspace/firewall/${route}`, {
      method,
      headers: { authorization: `Bearer ${adminToken}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    return JSON.parse(answer || "null");
  }

  return {
    url,
    adminUrl: admin_url,
    adminToken,
    folder,
    configFile,
    api,
    endpoint: (server) => ({
      url: server ? `${url}/mcp/${server}` : `${url}/mcp`,
      bearer: readData("agent.key"),
    }),
    connect: (server, cwd) => ({
      command,
      args: ["connect", server, "--config", configFile],
      env: ENV,
      cwd,
    }),
    list: async <T>(route: string) => (await api<{ items: T[] }>("GET", route)).items,
    stop: () => stop(child),
    cli: async (...args) => {
      const variables = Object.entries({
        ...env,
        CALLGATE_TOKEN: adminToken,
        CALLGATE_CONFIG: configFile,
      });
      const assigned = variables.map(([name, value]) => `${name}=${value}`);
      const { code, stdout, stderr } = await execute({
        command: "env",
        args: [...assigned, command, ...args],
      });
      return { code, text: stdout + stderr };
    },
    post: async (route) => void (await api("POST", route)),
  };
}
