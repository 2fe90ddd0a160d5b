// Judges recorded calls again, and shows where the verdicts differ.

/** @import { Replay } from "../../lib/types.js" */
/** @import { Judge } from "./editor.js" */
import { send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { counted, number } from "../../lib/format.js";
import { button, refusalSlot } from "../../ui/actions.js";
import { stateBadge } from "../../ui/badges.js";
import { card, code, link, notice, padded } from "../../ui/blocks.js";
import { select } from "../../ui/forms.js";
import { table } from "../../ui/table.js";

const SKIPPED = {
  never_recorded: "allowed without a record",
  truncated: "with arguments too large to keep",
  needs_state: "needing a counter that was not read",
  not_judged: "refused before any policy was asked",
  damaged: "damaged on disk",
};

/** @param {Judge} judge */
export function replayCard(judge) {
  const since = select(
    {
      "1h": "The last hour",
      "24h": "The last day",
      "7d": "The last week",
      "30d": "The last 30 days",
    },
    "7d",
  );
  since.ariaLabel = "Calls to replay";
  const result = h("div", { "aria-live": "polite" });

  async function run() {
    fill(result);
    fill(
      result,
      differencesView(
        await judge((subject) =>
          send("POST", "replay", { ...subject, events: { since: since.value } }),
        ),
      ),
    );
  }

  const purpose =
    "Judges recorded calls as if your edit were enforcing. With no edit it uses the candidate, or else the live revision.";
  return card(
    "Replay",
    [padded(h("p", "muted", purpose), refusalSlot()), result],
    [since, button("Replay", run)],
  );
}

/** @param {Replay} report */
export function differencesView({ replayed, changed, differences, skipped, broken_triggers }) {
  const leftOut = Object.entries(SKIPPED)
    .filter(([cause]) => skipped[cause])
    .map(([cause, words]) => `${number(skipped[cause] ?? 0)} ${words}`);
  const finding =
    replayed === 0
      ? "No call has been judged yet."
      : `${number(changed)} of ${counted(replayed, "call")} would get another verdict.`;
  return [
    h(
      "div",
      "padded",
      h("strong", {}, finding),
      leftOut.length > 0 && h("p", "hint", `Left out: ${leftOut.join(", ")}.`),
      broken_triggers.map(({ policy, count, cause, example }) =>
        notice(
          "danger",
          `Policy ${policy} is wrong about ${counted(count, "call")}`,
          cause,
          link("Example", "events", example),
        ),
      ),
    ),
    differences.length > 0 &&
      table(
        [
          ["Tool", (row) => code(row.tool)],
          [
            "Was, and would be",
            (row) => [stateBadge(row.from), " → ", stateBadge(row.to)],
            "tight",
          ],
          ["Rule", (row) => row.rule],
          ["Calls", (row) => number(row.count), "number"],
          ["Example", (row) => link("Example", "events", row.example), "actions"],
        ],
        differences,
      ),
  ];
}
