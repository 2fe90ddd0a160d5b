/** @import { Diff, Page, Reach, Server } from "../lib/types.js" */
import { get, route } from "../lib/api.js";
import { label } from "../lib/format.js";
import { may } from "../lib/session.js";
import {
  card,
  code,
  digest,
  facts,
  link,
  linkButton,
  notice,
  padded,
  pageHeader,
} from "../ui/blocks.js";
import { relativeTime } from "../ui/time.js";
import { serverActions } from "./server/actions.js";
import { reachCards, sandboxSummary } from "./server/reach.js";
import { driftReview } from "./server/review.js";
import { needsLogin, needsReview, serverBadge, serverState } from "./server/state.js";

/** @type {Page} */
export async function serverPage(visit) {
  /** @type {[Server, Diff]} */
  const [server, diff] = await Promise.all([
    get(route`mcp_servers/${visit.id}`),
    get(route`mcp_servers/${visit.id}/diff`),
  ]);
  const hasReach = may("developer") && server.sandbox && server.sandbox.level !== "none";
  /** @type {Reach | null} */
  const reach = hasReach ? await get(route`mcp_servers/${visit.id}/reach`) : null;
  const isUnderReview = needsReview(server) || server.schema_status === "quarantined";
  return [
    pageHeader(server.name, {
      parent: link("Servers", "servers"),
      badges: serverBadge(server),
      lead: serverState(server).meaning,
      actions: may("developer") && serverActions(server, visit),
    }),
    problems(server),
    isUnderReview && driftReview(server, diff, visit),
    details(server),
    reach && reachCards(server, reach),
  ];
}

/** @param {Server} server */
function problems(server) {
  const record = linkButton("Review the record", "skills", server.name);
  return [
    needsLogin(server) &&
      notice("warn", `The login is ${server.login}`, [
        "Renew it with ",
        code(`callgate server login ${server.name}`),
        ".",
      ]),
    server.last_error && notice("danger", "The latest probe failed", server.last_error),
    server.mode !== "allow" &&
      notice(
        "warn",
        `Its skill record ${server.mode === "block" ? "blocks it" : "holds its calls"}`,
        "The record has the scanner's findings on its approved definitions.",
        record,
      ),
  ];
}

/** @param {Server} server */
function details(server) {
  return card(
    "Details",
    padded(
      facts([
        ["Endpoint", code(server.endpoint)],
        ["Source", server.declared ? "The config file" : "Registered"],
        [
          "Authentication",
          label(server.auth_mode) + (server.credentials === "per_user" ? ", per user" : ""),
        ],
        ["Sandbox", server.sandbox && sandboxSummary(server.sandbox)],
        [
          "Pinned code",
          server.code && [code(server.code.request), " at ", code(server.code.version)],
        ],
        ["Login", server.login && label(server.login)],
        ["Protocol", server.protocol],
        ["Approved tools", link(server.tool_count, "skills", server.name)],
        ["Baseline", digest(server.baseline_digest)],
        ["Probed", relativeTime(server.last_probe_at) ?? "Never"],
        ["Changed", relativeTime(server.changed_at)],
      ]),
    ),
  );
}
