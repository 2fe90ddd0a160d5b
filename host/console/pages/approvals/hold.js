// One held call, with all that its reviewer needs.

/** @import { Child } from "../../lib/dom.js" */
/** @import { Ground, Hold } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { stateBadge } from "../../ui/badges.js";
import { code, commaList, facts, link, muted, padded } from "../../ui/blocks.js";
import { callFindingsView, findingNote } from "../../ui/findings.js";
import { jsonView } from "../../ui/json-view.js";
import { exactTime, relativeTime } from "../../ui/time.js";

/**
 * @param {Hold} hold
 * @param {Child} decision
 */
export function holdView(hold, decision) {
  return h(
    "article",
    { class: "card hold", "aria-label": "Held call" },
    h("div", "card-header", h("h2", {}, code(hold.tool)), stateBadge(hold.state)),
    padded(
      facts([
        ["Caller", hold.principal],
        ["Owner", hold.owner],
        ["Project", hold.project],
        ["Held", relativeTime(hold.created_at)],
        ["Expires", hold.state === "pending" && relativeTime(hold.expires_at)],
        ["Skills", commaList(hold.skills.map((id) => link(id, "skills", id)))],
        ["Decided by", hold.reviewer],
        ["Note", hold.note],
      ]),
      hold.grant &&
        h(
          "div",
          "part",
          h("h3", {}, "The grant that was made from it"),
          h("p", {}, hold.grant.covers),
          h(
            "p",
            "hint",
            `Granted by ${hold.grant.granted_by}, until `,
            exactTime(hold.grant.expires_at),
          ),
        ),
      h("div", "part", h("h3", {}, "Why it is held"), hold.grounds.map(groundView)),
      hold.findings.length > 0 &&
        h(
          "div",
          "part",
          h("h3", {}, "Findings in its skills"),
          hold.findings.map((finding) => findingNote(finding)),
        ),
      h(
        "div",
        "part",
        h("h3", {}, "Arguments, as they would be sent"),
        hold.arguments ? jsonView(hold.arguments) : muted("They are no longer kept."),
      ),
    ),
    decision,
  );
}

/** @param {Ground} ground */
function groundView({ source, rule, reason, findings }) {
  const { policy, skill } = source === "host" ? {} : source;
  const isSaidByFinding = findings?.some(({ text }) => text === reason);
  return h(
    "div",
    "ground",
    // A quarantine's own reason is written for the agent, and names a command.
    !isSaidByFinding && h("p", {}, skill ? "A skill that owns this tool is in quarantine" : reason),
    h(
      "p",
      "hint",
      policy && ["Policy ", link(policy, "policies", policy)],
      skill && ["Skill ", link(skill, "skills", skill)],
      rule && [", rule ", code(rule)],
    ),
    callFindingsView(findings ?? []),
  );
}
