import { join } from "node:path";
import { SUITE } from "../support/paths.ts";
import type { Laptop } from "./laptop.ts";
import { startModel, type ToolCall } from "./model.ts";

const CLAUDE = join(SUITE, "node_modules/.bin/claude");

// The person says yes to all of Claude Code's own prompts, so only Callgate can stop a call.
const YES = {
  hookSpecificOutput: { hookEventName: "PermissionRequest", decision: { behavior: "allow" } },
};
const SETTINGS = {
  // Inline shell is refused without a prompt unless a rule allows it.
  permissions: { defaultMode: "default", allow: ["Bash"] },
  hooks: {
    PermissionRequest: [{ hooks: [{ type: "command", command: `echo '${JSON.stringify(YES)}'` }] }],
  },
};

/** What the person types, the call that the model makes, or a prompt and the calls that follow it. */
export type Action = string | ToolCall | [string, ...ToolCall[]];

export interface Session {
  shownToPerson: string;
  sentToModel: string;
}

/** Runs one headless session of Claude Code. */
export function claude(laptop: Laptop, action: Action, ...options: string[]): Promise<Session> {
  return runSession(laptop, action, options);
}

/** The same without the user's settings, which hold the hook: a control for what it stops. */
export function claudeWithoutHook(laptop: Laptop, action: Action): Promise<Session> {
  return runSession(laptop, action, ["--setting-sources", "project,local"]);
}

function scriptOf(action: Action): [string, ...ToolCall[]] {
  if (typeof action === "string") return [action];
  return Array.isArray(action) ? action : ["Go ahead.", action];
}

async function runSession(laptop: Laptop, action: Action, options: string[]): Promise<Session> {
  const [prompt, ...calls] = scriptOf(action);
  const model = await startModel(calls);
  try {
    const args = ["--print", prompt, "--settings", JSON.stringify(SETTINGS), ...options];
    const shownToPerson = await laptop.run(CLAUDE, args, {
      ANTHROPIC_BASE_URL: model.url,
      ANTHROPIC_API_KEY: "dummy",
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    });
    return { shownToPerson, sentToModel: model.requests.join("\n") };
  } finally {
    model.close();
  }
}
