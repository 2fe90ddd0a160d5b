// The drift review: all that an approval would accept or lift.

import { h } from "../../lib/dom.js";
/** @import { Change, Diff, Server, Visit } from "../../lib/types.js" */
import { counted } from "../../lib/format.js";
import { may } from "../../lib/session.js";
import { card, notice, padded } from "../../ui/blocks.js";
import { findingNote, isSerious } from "../../ui/findings.js";
import { checkbox } from "../../ui/forms.js";
import { approvalBar } from "./approval.js";
import { changeView, isAbout } from "./change.js";
import { quarantineNotice } from "./quarantine.js";

/**
 * @param {Server} server
 * @param {Diff} diff
 * @param {Visit} visit
 */
export function driftReview(server, diff, visit) {
  /** @type {Set<string>} Kept when a conflict brings a new diff. */
  const excluded = visit.keep("excluded", () => new Set());

  /** @param {string} tool */
  function exclusion(tool) {
    const { box, element } = checkbox("Leave this tool out", excluded.has(tool));
    box.addEventListener("change", () =>
      box.checked ? excluded.add(tool) : excluded.delete(tool),
    );
    return element;
  }

  const elsewhere = diff.findings.filter(
    (finding) => !diff.changes.some((change) => isAbout(finding, change)),
  );
  const isFlagged = (/** @type {Change} */ change) =>
    Number(diff.findings.some((finding) => isSerious(finding) && isAbout(finding, change)));
  const changes = diff.changes
    .toSorted((a, b) => isFlagged(b) - isFlagged(a))
    .map((change) => {
      const isNewTool = change.subject === "tool" && change.change === "added" && !diff.reverted;
      return changeView(change, diff, isNewTool && may("developer") && exclusion(change.name));
    });
  return h(
    "div",
    "stack",
    diff.quarantine && quarantineNotice(diff.quarantine),
    summary(diff),
    changes,
    elsewhere.length > 0 &&
      card(
        "Findings in what did not change",
        padded(elsewhere.map((finding) => findingNote(finding))),
      ),
    may("developer") && approvalBar(server, diff, excluded, visit),
  );
}

/** @param {Diff} diff */
function summary({ changes, findings, reverted, project }) {
  const edits = [
    ...Map.groupBy(changes, ({ subject, change }) => `${subject} ${change}`).values(),
  ].map((alike) => {
    const [{ subject, change } = { subject: "", change: "" }] = alike;
    return `${subject === "instructions" ? "Instructions" : counted(alike.length, subject)} ${change}`;
  });
  const place = project ? ` in its process for ${project}` : "";
  const extent =
    edits.length > 0 ? `${edits.join(", ")}${place}.` : "Nothing differs from the baseline.";
  const serious = findings.filter(isSerious).length;
  if (reverted) {
    return notice(
      "warn",
      project
        ? "No running process lists these changes now"
        : "The server changed, and then changed back",
      `${extent} That is what closed it. Approving keeps the baseline, without these changes.`,
    );
  }
  if (serious > 0)
    return notice("warn", `The scanner flagged ${counted(serious, "passage")}`, extent);
  return notice(
    "neutral",
    "The scanner flagged nothing",
    `${extent} It matches only known patterns, so use your own judgement.`,
  );
}
