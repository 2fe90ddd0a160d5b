/** @import { Reload, Skill } from "../../lib/types.js" */
import { get, route, sendBasedOn } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { label } from "../../lib/format.js";
import { button } from "../../ui/actions.js";
import { openChangeDialog } from "../../ui/changes.js";
import { findingNote } from "../../ui/findings.js";
import { field, noteInput } from "../../ui/forms.js";
import { modeBadge, modeWords, waiverNote } from "./score.js";

/**
 * @param {Skill} skill
 * @param {string} cause The id of a finding or of a scored capability.
 * @param {Reload} reload
 */
export function waiveButton(skill, cause, reload) {
  const { id, digest, findings } = skill;
  const finding = findings.find((each) => each.id === cause);
  const reason = noteInput({ required: true });
  const hasSameText = (/** @type {Skill} */ latest) => latest.digest === digest;
  const subject = {
    seen: skill,
    read: () => get(route`skills/${id}`),
    stillApplies: hasSameText,
    describe: (/** @type {Skill} */ latest) => [
      h(
        "p",
        {},
        modeBadge(latest),
        hasSameText(latest) ? " Its text is the same." : " Its text has changed.",
      ),
      latest.waivers.map(waiverNote),
    ],
  };

  /** @param {string} version */
  async function run(version) {
    const waiver = { digest, finding: cause, reason: reason.value };
    const scanned = await sendBasedOn(version, "POST", route`skills/${id}/waive`, waiver);
    return `Waived, and scanned again: ${modeWords(scanned)}`;
  }

  const open = () =>
    openChangeDialog(
      `Waive “${label(finding?.pass ?? cause)}”?`,
      [
        finding && findingNote(finding),
        h(
          "p",
          "muted",
          "It stops counting for this text only, and counts again if the skill changes.",
        ),
        field("Reason", reason, "It goes into the audit trail."),
      ],
      subject,
      { text: "Waive", run },
      reload,
    );
  return button("Waive", open, "small");
}
