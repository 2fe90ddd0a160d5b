import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { binary, STATE, tempFolder } from "../support/paths.ts";
import { eventually } from "../support/poll.ts";
import { toToml } from "../support/toml.ts";

const TIMEOUT_MS = 300_000;
const STOP_TIMEOUT_MS = 30_000;
const CONFIG = ".config/callgate/callgate.toml";
const RULES = ".config/callgate/rules.yaml";
const DATA = ".local/share/callgate";

export interface SkillRecord {
  name: string;
  digest: string;
  mode: string;
  scan_verdict: string;
}

/** A new user's machine: an empty home, and a project in which every command runs. */
export class Laptop {
  readonly home = tempFolder();
  readonly project = tempFolder();
  private readonly env = {
    PATH: process.env.PATH,
    HOME: this.home,
    TMPDIR: tempFolder(),
    // The other gateways' key, so that this one shares their compiled policies.
    CALLGATE_SECRET_KEY: "0123456789abcdef".repeat(4),
  };

  /** Sets Callgate up as the manual says, which leaves a gateway running. */
  async installHook(rules: object[]): Promise<void> {
    const callgate = binary("CALLGATE_BIN");
    await this.run(callgate, ["init"]);
    // Nobody decides a held call here, so the hook need not wait.
    const own = toToml({ approval_wait: "0s", cache_dir: join(STATE, "cache") });
    writeFileSync(join(this.home, CONFIG), own + this.readInHome(CONFIG));
    writeFileSync(join(this.home, RULES), JSON.stringify({ rules }));
    // A debug build with a cold cache compiles for longer than `hook install` waits.
    await this.run(callgate, ["check"]);
    await this.run(callgate, ["hook", "install"]);
  }

  async stopGateway(): Promise<void> {
    const presence = join(DATA, "gateway.json");
    if (!existsSync(join(this.home, presence))) return;
    const { pid }: { pid: number } = JSON.parse(this.readInHome(presence));
    if (!this.isGateway(pid)) return;
    process.kill(pid, "SIGTERM");
    await eventually(() => assert(!this.isGateway(pid), "the gateway runs on"), STOP_TIMEOUT_MS);
  }

  /** Runs a program that must succeed, and gives its standard output. */
  async run(program: string, args: string[], env: Record<string, string> = {}): Promise<string> {
    const running = promisify(execFile)(program, args, {
      cwd: this.project,
      env: { ...this.env, ...env },
      timeout: TIMEOUT_MS,
    });
    running.child.stdin?.end();
    return (await running).stdout;
  }

  /** Runs `callgate` as the person. The token stands in for a terminal, and no agent gets it. */
  callgate(...args: string[]): Promise<string> {
    const token = this.readInHome(join(DATA, "admin.token")).trim();
    return this.run(binary("CALLGATE_BIN"), args, { CALLGATE_TOKEN: token });
  }

  async list<T>(...args: string[]): Promise<T[]> {
    const page: { items: T[] } = JSON.parse(await this.callgate(...args, "--json"));
    return page.items;
  }

  /** The record of a file or folder in the project. */
  async skillAt(path: string): Promise<SkillRecord> {
    const records = await this.list<SkillRecord>("skill", "list");
    const record = records.find((record) => Object.values(record).includes(this.path(path)));
    return record ?? assert.fail(`no skill is listed at ${path}`);
  }

  async approve(path: string): Promise<void> {
    const { name, digest } = await this.skillAt(path);
    await this.callgate("skill", "approve", name, "--digest", digest);
  }

  path(inProject: string): string {
    return join(this.project, inProject);
  }

  has(inProject: string): boolean {
    return existsSync(this.path(inProject));
  }

  write(inProject: string, content: string): void {
    mkdirSync(dirname(this.path(inProject)), { recursive: true });
    writeFileSync(this.path(inProject), content);
  }

  /** The gateway is detached, so it is no child to wait for, and its id may have been reused. */
  private isGateway(pid: number): boolean {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(this.home);
    } catch {
      return false;
    }
  }

  private readInHome(path: string): string {
    return readFileSync(join(this.home, path), "utf8");
  }
}
