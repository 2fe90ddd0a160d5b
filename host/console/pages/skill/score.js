// A skill's risk score, and how it adds up.

/** @import { Child } from "../../lib/dom.js" */
/** @import { Skill } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { label } from "../../lib/format.js";
import { stateBadge } from "../../ui/badges.js";
import { card, code, muted, padded } from "../../ui/blocks.js";

const MODES = { allow: "Allowed", quarantine: "Quarantined", block: "Blocked" };
/** The factors that can be waived as such. The others go with their findings. */
const CAPABILITIES = [
  "shell",
  "code_eval",
  "writes_outside_tmp",
  "reads_secrets",
  "external_egress",
];

/** @param {Skill} skill */
export function modeBadge(skill) {
  return stateBadge(skill.mode, MODES[skill.mode]);
}

/** @param {Skill} skill */
export function modeWords({ name, mode }) {
  return `${name} is ${MODES[mode].toLowerCase()}.`;
}

/** @param {Skill} skill */
export function bandBadge(skill) {
  return stateBadge(skill.risk_band);
}

/** @param {Skill["waivers"][number]} waiver */
export function waiverNote({ finding, by, reason }) {
  return h("p", "hint", by, " waived ", code(finding), ": ", reason);
}

/**
 * @param {Skill} skill
 * @param {(cause: string) => Child} waive
 */
export function scoreCard(skill, waive) {
  const sum = skill.factors.reduce((total, { points }) => total + points, 0);
  /**
   * @param {string} name
   * @param {number} points
   * @param {Child} [action]
   */
  const line = (name, points, action) =>
    h(
      "li",
      {},
      h("span", {}, name),
      action,
      h("span", "points", points < 0 ? `−${-points}` : `+${points}`),
    );
  return card(
    "Risk",
    padded(
      h("p", "score", h("strong", {}, skill.risk_score), muted(" of 100")),
      h("progress", {
        class: skill.risk_band,
        value: skill.risk_score,
        max: 100,
        "aria-label": "Risk score",
      }),
      h(
        "ul",
        "factors",
        skill.factors.map(({ id, points }) =>
          line(label(id), points, CAPABILITIES.includes(id) && waive(id)),
        ),
        sum !== skill.risk_score && line("Kept within 0 to 100", skill.risk_score - sum),
      ),
      skill.waivers.map(waiverNote),
    ),
    bandBadge(skill),
  );
}
