// Quarantining a server, and saying who did.

/** @import { Quarantine, Reload, Server } from "../../lib/types.js" */
import { get, route, sendBasedOn } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { button } from "../../ui/actions.js";
import { notice } from "../../ui/blocks.js";
import { openChangeDialog } from "../../ui/changes.js";
import { field, noteInput } from "../../ui/forms.js";
import { exactTime } from "../../ui/time.js";
import { serverBadge, serverState } from "./state.js";

/** @param {Quarantine} quarantine */
export function quarantineNotice({ by, reason, at }) {
  return notice("warn", by ? `Quarantined by ${by}` : "Quarantined", [
    reason ? `Reason: ${reason}` : "No reason is on record.",
    at && ["\nSince ", exactTime(at)],
  ]);
}

/** @param {Quarantine} quarantine */
export function liftWarning({ by, reason }) {
  return h(
    "p",
    "lifts",
    h("strong", {}, `Approving lifts the quarantine${by ? ` that ${by} set` : ""}`),
    reason ? `: ${reason}` : ".",
  );
}

/**
 * @param {Server} server
 * @param {Reload} reload
 * @param {string} style
 */
export function quarantineButton(server, reload, style) {
  const reason = noteInput();
  const body = [
    h(
      "p",
      "muted",
      "It stops at once, and its approvals and grants are void. Only approving its definitions opens it again.",
    ),
    field(
      "Reason",
      reason,
      "Whoever reviews the server reads it, and it goes into the audit trail.",
    ),
  ];
  const subject = {
    seen: server,
    read: () => get(route`mcp_servers/${server.name}`),
    describe: (/** @type {Server} */ latest) =>
      latest.quarantine
        ? quarantineNotice(latest.quarantine)
        : h("p", {}, serverBadge(latest), " ", serverState(latest).meaning),
  };

  /** @param {string} version */
  async function run(version) {
    const target = route`mcp_servers/${server.name}/quarantine`;
    /** @type {Server} */
    const { name, quarantine } = await sendBasedOn(version, "POST", target, {
      reason: reason.value || undefined,
    });
    return `${name} is quarantined${quarantine?.by ? ` by ${quarantine.by}` : ""}.`;
  }

  const action = { text: "Quarantine", style: "danger", run };
  const open = () => openChangeDialog(`Quarantine ${server.name}?`, body, subject, action, reload);
  return button("Quarantine", open, style);
}
