/** @import { Page, Skill } from "../lib/types.js" */
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { label } from "../lib/format.js";
import { code, empty, link, pageHeader } from "../ui/blocks.js";
import { isSerious } from "../ui/findings.js";
import { searchableTable } from "../ui/table.js";
import { relativeTime } from "../ui/time.js";
import { bandBadge, modeBadge } from "./skill/score.js";

const MODE_ORDER = ["quarantine", "block", "allow"];

/** @type {Page} */
export async function skillsPage() {
  /** @type {Skill[]} */
  const skills = await getAll("skills");
  skills.sort(
    (a, b) =>
      MODE_ORDER.indexOf(a.mode) - MODE_ORDER.indexOf(b.mode) || b.risk_score - a.risk_score,
  );
  const header = pageHeader("Skills", {
    lead: "Every skill, plugin and server is scanned. A risky or unreviewed one is quarantined.",
  });
  if (skills.length === 0) {
    return [
      header,
      h(
        "div",
        "card",
        empty(
          "No skills yet",
          "Each ",
          link("server", "servers"),
          " gets a record here. Run ",
          code("callgate hook install"),
          " to cover Claude Code's skills too.",
        ),
      ),
    ];
  }
  return [
    header,
    searchableTable(
      [
        ["Skill", (skill) => link(skill.name, "skills", skill.id)],
        ["Mode", modeBadge],
        ["Risk", bandBadge],
        ["Score", (skill) => skill.risk_score, "number"],
        ["Findings", (skill) => skill.findings.filter(isSerious).length, "number"],
        ["Kind", (skill) => label(skill.kind)],
        ["Source", (skill) => label(skill.source)],
        ["Scanned", (skill) => relativeTime(skill.scanned_at)],
      ],
      skills,
      (skill) => skill.name,
    ),
  ];
}
