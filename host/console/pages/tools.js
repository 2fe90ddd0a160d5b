/** @import { Page, Policy, Tool } from "../lib/types.js" */
import { getAll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, number } from "../lib/format.js";
import { may } from "../lib/session.js";
import { stateBadge } from "../ui/badges.js";
import { code, commaList, empty, link, muted, pageHeader } from "../ui/blocks.js";
import { searchableTable } from "../ui/table.js";
import { takesRules } from "./policy/rules.js";

/** @param {Tool} tool */
function labelsView({ labels }) {
  const reasons = [...new Set(Object.values(labels))];
  const labelsBy = (/** @type {string} */ reason) =>
    Object.keys(labels).filter((label) => labels[label] === reason);
  return reasons.map((reason) => h("div", {}, labelsBy(reason).join(", "), " ", muted(reason)));
}

/** @type {Page} */
export async function toolsPage() {
  /** @type {[Tool[], Policy[]]} */
  const [tools, policies] = await Promise.all([getAll("discovered-tools"), getAll("policies")]);
  const gaps = tools.filter((tool) => tool.status === "gap").length;
  const header = pageHeader("Discovered tools", {
    lead:
      tools.length > 0 &&
      `Enforcing rules cover ${number(tools.length - gaps)} of ${counted(tools.length, "tool")}. Calls are counted since the gateway started.`,
  });
  if (tools.length === 0) {
    return [
      header,
      h(
        "div",
        "card",
        empty(
          "No tools yet",
          "The tools of each approved ",
          link("server", "servers"),
          " appear here.",
        ),
      ),
    ];
  }
  const candidates = policies.filter(takesRules);
  const target = candidates.find(({ name }) => name === "rules") ?? candidates[0];
  const addRule = (/** @type {Tool} */ { tool, status }) =>
    status === "gap" &&
    may("developer") &&
    link("Add a rule", "policies", target?.name, { rule: tool });
  tools.sort(
    (a, b) => Number(b.status === "gap") - Number(a.status === "gap") || b.calls - a.calls,
  );
  return [
    header,
    searchableTable(
      [
        ["Tool", (tool) => code(tool.tool)],
        ["Labels", labelsView, "prose"],
        ["Coverage", (tool) => stateBadge(tool.status)],
        [
          "Rules",
          (tool) => commaList(tool.rules.map((rule) => link(rule, "policies", rule.split("/")[0]))),
          "prose",
        ],
        ["Calls", (tool) => number(tool.calls), "number"],
        ["Actions", addRule, "actions"],
      ],
      tools,
      (tool) => tool.tool,
    ),
  ];
}
