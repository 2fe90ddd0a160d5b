// An npm registry and a Python index on loopback, whose packages a test publishes.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import type { TestContext } from "node:test";
import { tempFolder, venvProgram } from "../support/paths.ts";
import { listen } from "./hosts.ts";

type Files = Record<string, string>;

interface Release {
  name: string;
  version: string;
  time: string;
  file: string;
  bytes: Buffer;
  /** For npm. */
  manifest?: object;
}

function digest(
  kind: string,
  bytes: Buffer | string,
  encoding: "hex" | "base64" | "base64url",
): string {
  return createHash(kind).update(bytes).digest(encoding);
}

function folderOf(files: Files): string {
  const folder = tempFolder();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  return folder;
}

export class Registry {
  url = "";
  releases: Release[] = [];
  readonly asked: string[] = [];

  static async start(t: TestContext): Promise<Registry> {
    const registry = new Registry();
    const server = createServer((request, response) => {
      const [type, body] = registry.answer(decodeURIComponent(request.url ?? "")) ?? [];
      response.writeHead(body ? 200 : 404, { "content-type": type ?? "text/plain" }).end(body);
    });
    registry.url = `http://127.0.0.1:${await listen(t, server, "127.0.0.1")}`;
    return registry;
  }

  publishNpm(name: string, version: string, fields: object, files: Files): void {
    const manifest = { name, version, ...fields };
    const entries = Object.entries({ ...files, "package.json": JSON.stringify(manifest) });
    const folder = folderOf(
      Object.fromEntries(entries.map(([file, text]) => [`package/${file}`, text])),
    );
    const bytes = execFileSync("tar", ["cz", "package"], { cwd: folder });
    this.add({ name, version, file: `${name}-${version}.tgz`, bytes, manifest });
  }

  /** `name` must have no dash. */
  publishWheel(name: string, version: string, requires: string[], code: string): void {
    const info = `${name}-${version}.dist-info`;
    const needs = requires.map((other) => `Requires-Dist: ${other}\n`).join("");
    const files: Files = {
      [`${name}.py`]: code,
      [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n${needs}`,
      [`${info}/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
      [`${info}/entry_points.txt`]: `[console_scripts]\n${name} = ${name}:main\n`,
    };
    const lines = Object.entries(files).map(
      ([file, text]) => `${file},sha256=${digest("sha256", text, "base64url")},${text.length}\n`,
    );
    const cwd = folderOf({ ...files, [`${info}/RECORD`]: `${lines.join("")}${info}/RECORD,,\n` });
    execFileSync(venvProgram("python"), ["-m", "zipfile", "-c", "wheel.zip", `${name}.py`, info], {
      cwd,
    });
    this.add({
      name,
      version,
      file: `${name}-${version}-py3-none-any.whl`,
      bytes: readFileSync(join(cwd, "wheel.zip")),
    });
  }

  withdraw(name: string, version: string): void {
    this.releases = this.releases.filter(
      (release) => release.name !== name || release.version !== version,
    );
  }

  private add(release: Omit<Release, "time">): void {
    this.releases.push({ ...release, time: new Date().toISOString() });
  }

  private answer(path: string): [string, string | Buffer] | undefined {
    this.asked.push(path);
    const name = path.split("/").filter(Boolean).at(-1);
    const file = this.releases.find((release) => release.file === name);
    if (file) return ["application/octet-stream", file.bytes];
    const all = this.releases.filter((release) => release.name === name);
    if (all.length === 0) return undefined;
    if (path.startsWith("/simple/")) {
      const links = all.map(
        ({ file, bytes }) =>
          `<a href="/files/${file}#sha256=${digest("sha256", bytes, "hex")}">${file}</a>`,
      );
      return ["text/html", links.join("\n")];
    }
    const versions = all.map(({ version, manifest, file, bytes }) => {
      const dist = {
        tarball: `${this.url}/files/${file}`,
        integrity: `sha512-${digest("sha512", bytes, "base64")}`,
      };
      return [version, { ...manifest, dist }];
    });
    const described = {
      name,
      "dist-tags": { latest: all.at(-1)?.version },
      versions: Object.fromEntries(versions),
      time: Object.fromEntries(all.map(({ version, time }) => [version, time])),
    };
    return ["application/json", JSON.stringify(described)];
  }
}
