// Hosts by name, as real clients inside a sandbox reach them.

import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { realpathSync } from "node:fs";
import { createServer } from "node:http";
import { connect, createServer as createTcpServer } from "node:net";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { startGateway } from "../support/gateway.ts";
import { tempFolder, venvProgram } from "../support/paths.ts";
import { eventually } from "../support/poll.ts";
import { node } from "../support/process.ts";
import { callTool, NO_POLICIES, reachOf } from "./calls.ts";
import { FAR, LINK_LOCAL, listen } from "./hosts.ts";

const CLIENTS = [
  (url: string) => `curl -sS ${url}`,
  (url: string) =>
    `${process.execPath} -e 'fetch("${url}").then((r) => r.text()).then(console.log)'`,
  (url: string) =>
    `${venvProgram("python")} -c 'import urllib.request as u; print(u.urlopen("${url}").read().decode())'`,
] as const;
const [curl] = CLIENTS;

/** Reads from a host that speaks first, as a database does. */
function greeting(host: string, port: number): string {
  return `${process.execPath} -e 'net.connect(${port}, "${host}").pipe(process.stdout)'`;
}

async function shell(t: TestContext, sandbox: object, env: Record<string, string> = {}) {
  const server = { ...node(join(import.meta.dirname, "shell-server.ts")), sandbox };
  const gateway = await startGateway(
    t,
    { servers: { shell: server }, policies: NO_POLICIES },
    {},
    { env },
  );
  return { gateway, run: (line: string) => callTool(gateway, "shell", "run", { line }) };
}

function site(t: TestContext, address: string, port = 0): Promise<number> {
  return listen(
    t,
    createServer((request, response) => response.end(`for ${request.headers.host}`)),
    address,
    port,
  );
}

test("a declared sandbox reaches its names with any client and protocol, and looks no other up", async (t) => {
  const looked: string[] = [];
  const resolver = createSocket("udp4", (query) => looked.push(query.toString("latin1")));
  resolver.bind(53, "127.0.0.1");
  t.after(() => resolver.close());
  const web = await site(t, FAR, 80);
  const database = await listen(
    t,
    createTcpServer((socket) => socket.end("ready")),
    "127.0.0.1",
  );
  const python = join(venvProgram("python"), "../..");
  const base = realpathSync(venvProgram("python"));
  const network = ["tides.test", `near.test:${database}`];
  const { gateway, run } = await shell(t, { read: [python, join(base, "../..")], network });

  for (const client of CLIENTS)
    assert.equal(await run(client("http://tides.test/")), "for tides.test");
  assert.equal(await run(greeting("near.test", database)), "ready");
  assert.equal(await run("env | grep -ci proxy || true"), "0");
  for (const line of [
    curl("http://other.test/"),
    curl("http://stolen-bytes.example/"),
    greeting("127.0.0.1", database),
    greeting("tides.test", database),
  ]) {
    assert.match(await run(line), /^failed/, line);
  }
  assert.deepEqual(looked, []);
  await eventually(async () => {
    const { hosts, refusals } = await reachOf(gateway, "shell");
    assert.deepEqual(
      hosts.map(({ host }) => host),
      [`near.test:${database}`, `tides.test:${web}`],
    );
    assert.match(
      refusals.find(({ target }) => target === "other.test:80")?.grant ?? "",
      /"other.test:80"\] }$/,
    );
  }, 5000);
});

test("a name leads neither to a listener nor to a link-local address", async (t) => {
  const port = await site(t, LINK_LOCAL);
  for (const sandbox of [{}, { network: ["near.test:*", "instance.test:*"] }]) {
    const { gateway, run } = await shell(t, sandbox);
    for (const url of [gateway.url, gateway.adminUrl].map((url) =>
      url.replace("127.0.0.1", "near.test"),
    )) {
      assert.match(await run(curl(`${url}/healthz`)), /^failed/);
    }
    for (const host of ["instance.test", LINK_LOCAL])
      assert.match(await run(curl(`http://${host}:${port}/`)), /^failed/);
  }
  const { run } = await shell(t, { allow: [`${LINK_LOCAL}:${port}`] });
  assert.equal(await run(curl(`http://instance.test:${port}/`)), `for instance.test:${port}`);
});

test("the operator's proxy carries a server's connections, also to names that only it knows", async (t) => {
  const hidden = await listen(
    t,
    createTcpServer((socket) => socket.end("ready")),
    "127.0.0.1",
  );
  const direct = await site(t, FAR);
  const asked: string[] = [];
  const proxy = createServer().on("connect", (request, client) => {
    asked.push(`${request.url} ${request.headers["proxy-authorization"]}`);
    connect(hidden, "127.0.0.1").once("data", (first) =>
      client.end(`HTTP/1.1 200 OK\r\n\r\n${first}`),
    );
  });
  const HTTPS_PROXY = `http://user:word@127.0.0.1:${await listen(t, proxy, "127.0.0.1")}`;
  const { run } = await shell(t, {}, { HTTPS_PROXY, NO_PROXY: "tides.test" });
  assert.equal(await run(greeting("beyond.example", 5432)), "ready");
  assert.equal(await run(curl(`http://tides.test:${direct}/`)), `for tides.test:${direct}`);
  assert.deepEqual(asked, [`beyond.example:5432 Basic ${btoa("user:word")}`]);
});

test("threads that make the same folders at once are refused nothing", async (t) => {
  const { run } = await shell(t, {});
  const make = `fs.promises.mkdir(path.join("${tempFolder()}", "" + (at >> 2), "a/b/c", "" + at), { recursive: true })`;
  const script = `Promise.all(Array.from({ length: 800 }, (_, at) => ${make})).then(() => console.log("made"))`;
  assert.equal(await run(`${process.execPath} -e '${script}'`), "made");
});
