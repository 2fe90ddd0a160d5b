/** @import { Policy, Selector } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { number } from "../../lib/format.js";
import { toYaml } from "../../lib/yaml.js";
import { badge, stateBadge } from "../../ui/badges.js";
import { digest, facts } from "../../ui/blocks.js";

/** @param {Policy} policy */
export function policyBadges({ mode, candidate, candidate_outdated, distrusted }) {
  return [
    mode ? stateBadge(mode, mode === "enforce" ? "Enforcing" : "Shadow") : badge("neutral", "Off"),
    candidate !== null &&
      (candidate_outdated ? badge("warn", "Outdated candidate") : stateBadge("candidate")),
    distrusted && badge("danger", "Distrusted"),
  ];
}

/** @param {Policy} policy */
export function liveWords({ revision, mode }) {
  return `Revision ${revision} is live, ${mode === "shadow" ? "in shadow" : "enforcing"}.`;
}

/** @param {Pick<Policy, "settings">} spec */
export function settingsTree({ settings }) {
  return settings?.tree() ?? new Map();
}

/** @param {Pick<Policy, "settings">} spec */
export function settingsText(spec) {
  return toYaml(settingsTree(spec));
}

/** @param {Policy} policy */
export function policySummary(policy) {
  return h(
    "div",
    "card padded",
    facts([
      ["Revision", policy.revision],
      ["Module", digest(policy.module ?? null)],
      ["Calls itself", !policy.module?.startsWith("builtin:") && policy.describes_itself_as],
      ["Applies to", describe(policy.applies_to) || "Every call"],
      ["Except", describe(policy.except)],
      ["Grants", policy.grants?.join(", ")],
      ["Calls judged", number(policy.evaluations)],
      ["Mean fuel", number(policy.mean_fuel)],
      ["Failures", policy.failures > 0 ? badge("danger", number(policy.failures)) : 0],
    ]),
  );
}

/** @param {Selector} [selector] */
function describe(selector) {
  return Object.entries(selector ?? {})
    .filter(([, globs]) => globs.length > 0)
    .map(([kind, globs]) => `${kind} ${globs.join(", ")}`)
    .join("; ");
}
