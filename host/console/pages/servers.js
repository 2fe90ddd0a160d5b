/** @import { Page, Server } from "../lib/types.js" */
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { button } from "../ui/actions.js";
import { code, empty, link, pageHeader } from "../ui/blocks.js";
import { searchableTable } from "../ui/table.js";
import { relativeTime } from "../ui/time.js";
import { openRegistration } from "./server/register.js";
import { byUrgency, serverBadge } from "./server/state.js";

/** @type {Page} */
export async function serversPage({ reload }) {
  /** @type {Server[]} */
  const servers = await getAll("mcp_servers");
  const header = pageHeader("Servers", {
    lead: "Each server's definitions are pinned. One that changes them is closed until it is reviewed.",
    actions:
      may("developer") && button("Register a server", () => openRegistration(reload), "primary"),
  });
  if (servers.length === 0) {
    return [
      header,
      h(
        "div",
        "card",
        empty(
          "No servers yet",
          "Register one by its URL, add a command to ",
          code("callgate.toml"),
          ", or bring over your client's with ",
          code("callgate import"),
          ".",
        ),
      ),
    ];
  }
  return [
    header,
    searchableTable(
      [
        ["Server", (server) => link(server.name, "servers", server.name)],
        ["State", serverBadge],
        ["Endpoint", (server) => code(server.endpoint), "prose"],
        [
          "Version",
          (server) => server.code && code(server.code.version.replace(/.*(sha256:\w{12}).*/, "$1")),
        ],
        ["Tools", (server) => server.tool_count, "number"],
        ["Probed", (server) => relativeTime(server.last_probe_at) ?? "Never"],
      ],
      servers.sort(byUrgency),
      (server) => server.name,
    ),
  ];
}
