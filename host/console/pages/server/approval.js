// Approves the digest and the version of a diff that is on the page, and no other.

/** @import { Approved, Diff, Server, Visit } from "../../lib/types.js" */
import { get, isConflict, route, sendBasedOn } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { counted, shortDigest } from "../../lib/format.js";
import { refusalSlot } from "../../ui/actions.js";
import { decisionButton } from "../../ui/arming.js";
import { notice } from "../../ui/blocks.js";
import { showConflict } from "../../ui/changes.js";
import { isSerious } from "../../ui/findings.js";
import { checkbox } from "../../ui/forms.js";
import { toast } from "../../ui/toast.js";
import { liftWarning, quarantineButton } from "./quarantine.js";

/**
 * @param {Server} server
 * @param {Diff} diff
 * @param {Set<string>} excluded The tools that are ticked to be left out.
 * @param {Visit} visit
 */
export function approvalBar(server, diff, excluded, visit) {
  const digest = diff.live_digest ?? diff.baseline_digest;
  const isSuspect = diff.findings.some(isSerious);
  const releasable = diff.reverted
    ? []
    : [
        diff.baseline_digest &&
          diff.added.length > 0 &&
          `release ${counted(diff.added.length, "new tool")}`,
        isSuspect && "let models read the flagged text",
      ].filter(Boolean);
  const release = checkbox(`Also ${releasable.join(" and ")}`);

  async function approve() {
    const exclude = diff.added.filter((tool) => excluded.has(tool));
    const asked = { digest, release: release.box.checked, exclude };
    const target = route`mcp_servers/${server.name}/approve_schema`;
    try {
      await report(await sendBasedOn(diff.version, "POST", target, asked), asked);
    } catch (error) {
      const hasMoved = isConflict(error) && (await offersAnother());
      const title = hasMoved ? "Not approved: the server changed again" : "Not approved";
      await showConflict(error, title, visit.reload);
    }
  }

  async function offersAnother() {
    /** @type {Server | null} */
    const latest = await get(route`mcp_servers/${server.name}`).catch(() => null);
    return ![digest, null, undefined].includes(latest?.live_digest);
  }

  /**
   * @param {Approved} reply
   * @param {{ release: boolean, exclude: string[] }} asked Only to say so if none of it was done.
   */
  function report({ name, already_approved, released, excluded: leftOut }, asked) {
    const effects = [
      released.length > 0
        ? `Released ${released.join(", ")}.`
        : asked.release && "Nothing was released.",
      leftOut.length > 0
        ? `Left out ${leftOut.join(", ")}.`
        : asked.exclude.length > 0 && "No tool was left out.",
    ].filter(Boolean);
    excluded.clear();
    if (already_approved && !diff.quarantine && !diff.reverted) {
      const title = "These definitions had been approved already";
      return visit.reload(notice("warn", title, effects.join(" ")));
    }
    const outcome = already_approved ? `${name} keeps its baseline.` : `Approved ${name}.`;
    toast([outcome, ...effects].join(" "));
    return visit.reload();
  }

  const style = isSuspect || diff.quarantine ? "" : "primary";
  return h(
    "div",
    "card decision-bar",
    refusalSlot(),
    diff.quarantine && liftWarning(diff.quarantine),
    releasable.length > 0 && release.element,
    !digest && h("p", "muted", "Probe the server to see what it offers."),
    h(
      "div",
      "row end",
      digest && decisionButton(`Approve ${shortDigest(digest)}`, approve, visit, style),
      diff.schema_status !== "quarantined" &&
        quarantineButton(server, visit.reload, isSuspect ? "danger solid" : "danger"),
    ),
  );
}
