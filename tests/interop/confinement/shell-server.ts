// A server whose one tool runs a command, so that a test can act from inside a sandbox.

import { exec } from "node:child_process";
import { createInterface } from "node:readline";

function answer(id: unknown, result: object): void {
  console.log(
    JSON.stringify({ jsonrpc: "2.0", id, result: { ...result, resultType: "complete" } }),
  );
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (method === "server/discover") {
    answer(id, { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } });
  } else if (method === "tools/list") {
    answer(id, { tools: [{ name: "run", inputSchema: { type: "object" } }] });
  } else if (method === "tools/call") {
    exec(params.arguments.line, (error, output) => {
      answer(id, {
        content: [{ type: "text", text: error ? `failed: ${error.message}` : output.trim() }],
      });
    });
  }
}
