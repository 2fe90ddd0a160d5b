/** @import { Page, Policy, Reload, Trust } from "../lib/types.js" */
import { address } from "../lib/address.js";
import { create, getAll, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { may } from "../lib/session.js";
import { button } from "../ui/actions.js";
import { badge, stateBadge } from "../ui/badges.js";
import { card, code, commaList, digest, empty, link, pageHeader } from "../ui/blocks.js";
import { reloadingOnConflict } from "../ui/changes.js";
import { openDialog } from "../ui/dialog.js";
import { field, input } from "../ui/forms.js";
import { table } from "../ui/table.js";
import { policyBadges } from "./policy/summary.js";

/** @type {Page} */
export async function policiesPage({ reload }) {
  /** @type {[Policy[], Trust[]]} */
  const [policies, trust] = await Promise.all([getAll("policies"), getAll("trust")]);
  return [
    pageHeader("Policies", {
      lead: "Every enforcing policy judges each call, and the strictest verdict stands.",
      actions: may("developer") && button("New policy", () => openNewPolicy(reload), "primary"),
    }),
    h(
      "div",
      "card",
      policies.length > 0
        ? policyTable(policies)
        : empty("No policies", "Create one. It starts in shadow, where it changes no verdict."),
    ),
    card(
      "Trusted publishers",
      trust.length > 0
        ? trustTable(trust)
        : empty(
            "No publisher is trusted",
            "A pack is a signed policy from a publisher. Trust its key with ",
            code("callgate trust add"),
            ".",
          ),
    ),
  ];
}

/** @param {Policy[]} policies */
function policyTable(policies) {
  return table(
    [
      ["Policy", (policy) => link(policy.name, "policies", policy.name)],
      ["Mode", (policy) => h("div", "row", policyBadges(policy))],
      [
        "Module",
        ({ pack, module }) => (pack ? `${pack.name} ${pack.version}` : digest(module ?? null)),
      ],
      ["Signer", ({ pack }) => pack && h("span", { title: pack.signer }, pack.publisher)],
      ["Revision", (policy) => policy.revision, "number"],
      ["Calls", (policy) => number(policy.evaluations), "number"],
      ["Mean fuel", (policy) => number(policy.mean_fuel), "number"],
      [
        "Failures",
        ({ failures }) => (failures > 0 ? badge("danger", number(failures)) : 0),
        "number",
      ],
    ],
    policies,
  );
}

/** @param {Trust[]} trust */
function trustTable(trust) {
  return table(
    [
      ["Publisher", (entry) => entry.publisher],
      ["State", (entry) => (entry.revoked ? stateBadge("revoked") : badge("good", "Trusted"))],
      ["Key", (entry) => h("code", { title: entry.key }, entry.id)],
      ["May sign", (entry) => commaList(entry.packs.map(code))],
      ["Source", (entry) => (entry.declared ? "The config file" : "Added")],
    ],
    trust,
  );
}

/** @param {Reload} reload */
function openNewPolicy(reload) {
  const nameInput = input({ required: true, placeholder: "payments" });
  async function run() {
    const name = nameInput.value.trim();
    const settings = { default_verdict: "allow", rules: [] };
    const policy = { module: "builtin:rules", mode: "shadow", settings };
    await reloadingOnConflict(create(route`policies/${name}`, policy), reload);
    location.hash = address("policies", name);
  }
  const hint = "It starts as an empty list of rules, in shadow, where it changes no verdict.";
  openDialog("New policy", field("Name", nameInput, hint), { text: "Create", run });
}
