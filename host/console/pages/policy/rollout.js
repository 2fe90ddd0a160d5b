// Takes a policy back: into shadow, or to an earlier revision.

/** @import { Policy, Reload, Revision } from "../../lib/types.js" */
import { route, sendBasedOn } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { label } from "../../lib/format.js";
import { may } from "../../lib/session.js";
import { button } from "../../ui/actions.js";
import { badge, stateBadge } from "../../ui/badges.js";
import { card, digest } from "../../ui/blocks.js";
import { applyChange } from "../../ui/changes.js";
import { confirm } from "../../ui/dialog.js";
import { table } from "../../ui/table.js";
import { exactTime } from "../../ui/time.js";
import { liveWords } from "./summary.js";

/**
 * @param {Policy} policy
 * @param {Reload} reload
 */
export function modeButton({ name, version, mode, declared }, reload) {
  if (declared || mode !== "enforce") return null;

  const run = () =>
    applyChange(
      sendBasedOn(version, "PUT", route`policies/${name}`, { mode: "shadow" }),
      { done: liveWords, refused: "Not put in shadow" },
      reload,
    );
  return button("Stop enforcing", () =>
    confirm(
      `Stop enforcing ${name}?`,
      "It goes on judging in shadow, but the calls that it would stop go ahead.",
      { text: "Stop enforcing", style: "danger", run },
    ),
  );
}

/**
 * @param {Policy} policy
 * @param {Reload} reload
 */
export function revisionsCard(policy, reload) {
  /** @param {Revision} target */
  function rollBackButton({ revision, mode }) {
    if (
      !may("developer") ||
      policy.declared ||
      [policy.revision, policy.candidate].includes(revision)
    )
      return null;
    const run = () =>
      applyChange(
        sendBasedOn(policy.version, "POST", route`policies/${policy.name}/rollback`, { revision }),
        { done: liveWords, refused: "Not rolled back" },
        reload,
      );
    const consequence = `It goes live at once, ${mode === "shadow" ? "in shadow" : "enforcing"}.`;
    return button(
      "Roll back",
      () => confirm(`Roll back to revision ${revision}?`, consequence, { text: "Roll back", run }),
      "small",
    );
  }

  return card(
    "Revisions",
    table(
      [
        [
          "Revision",
          ({ revision }) =>
            h(
              "div",
              "row",
              revision,
              revision === policy.revision && badge("good", "Live"),
              revision === policy.candidate && stateBadge("candidate"),
            ),
        ],
        ["Mode", (entry) => label(entry.mode)],
        ["Module", (entry) => digest(entry.module)],
        ["Author", (entry) => entry.author],
        ["Created", (entry) => exactTime(entry.created_at)],
        ["Actions", rollBackButton, "actions"],
      ],
      policy.revisions,
    ),
  );
}
