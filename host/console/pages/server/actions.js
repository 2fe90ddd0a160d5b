/** @import { Server, Visit } from "../../lib/types.js" */
import { address } from "../../lib/address.js";
import { route, send, sendBasedOn } from "../../lib/api.js";
import { button } from "../../ui/actions.js";
import { decisionButton } from "../../ui/arming.js";
import { applyChange, showConflict } from "../../ui/changes.js";
import { confirm } from "../../ui/dialog.js";
import { toast } from "../../ui/toast.js";
import { quarantineButton } from "./quarantine.js";
import { needsReview } from "./state.js";

/**
 * @param {Server} server
 * @param {Visit} visit
 */
export function serverActions(server, visit) {
  const { name, enabled, version } = server;
  const { reload } = visit;
  const isQuarantined = server.schema_status === "quarantined";

  async function probe() {
    /** @type {Server} */
    const probed = await send("POST", route`mcp_servers/${name}/probe`, {});
    if (probed.status === "ok") toast(`${probed.name} answered.`);
    else toast(`The probe failed: ${probed.last_error}`, "danger");
    await reload();
  }

  const toggle = () =>
    applyChange(
      sendBasedOn(version, "PUT", "mcp_servers", { id: name, enabled: !enabled }),
      {
        done: (/** @type {Server} */ now) => `${now.enabled ? "Enabled" : "Disabled"} ${now.name}.`,
        refused: enabled ? "Not disabled" : "Not enabled",
      },
      reload,
    );

  async function remove() {
    try {
      await sendBasedOn(version, "DELETE", route`mcp_servers/${name}`);
      location.hash = address("servers");
    } catch (error) {
      await showConflict(error, "Not removed", reload);
    }
  }

  const askToRemove = () =>
    confirm(`Remove ${name}?`, "Its credentials are discarded. Its baseline stays with the name.", {
      text: "Remove",
      style: "danger",
      run: remove,
    });
  return [
    button("Probe", probe),
    !isQuarantined && decisionButton(enabled ? "Disable" : "Enable", toggle, visit),
    !server.declared && button("Remove", askToRemove),
    // A review has this button beside its approval.
    !isQuarantined && !needsReview(server) && quarantineButton(server, reload, "danger"),
  ];
}
