// Where a pack's policy came from, and the ways in which an operator may adjust it.

/** @import { Pack, Policy, Reload } from "../../lib/types.js" */
import { get, route, sendBasedOn } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { typedList } from "../../lib/format.js";
import { indented, typedObject } from "../../lib/json.js";
import { button } from "../../ui/actions.js";
import { card, code, commaList, digest, facts, padded } from "../../ui/blocks.js";
import { openChangeDialog } from "../../ui/changes.js";
import { pane } from "../../ui/comparison.js";
import { field, input, textArea } from "../../ui/forms.js";
import { relativeTime } from "../../ui/time.js";
import { liveWords } from "./summary.js";

/**
 * @param {Policy} policy
 * @param {Pack} pack
 * @param {boolean} isEditable
 * @param {Reload} reload
 */
export function packCard(policy, pack, isEditable, reload) {
  return card(
    "Pack",
    padded(packFacts(pack)),
    isEditable && button("Adjust", () => openAdjustment(policy, pack, reload)),
  );
}

/** @param {Pack} pack */
export function packFacts(pack) {
  return facts([
    ["Name", `${pack.name} ${pack.version}`],
    ["Publisher", pack.publisher],
    ["Signer", code(pack.signer)],
    ["Digest", digest(pack.digest)],
    ["Source", pack.source && code(pack.source)],
    ["Expires", relativeTime(pack.expires_at)],
    ["Servers", bindingWords(pack)],
    ["Rules switched off", commaList(pack.disable.map(code))],
  ]);
}

/** @param {Pack} pack */
function bindingWords({ bind }) {
  return Object.entries(bind)
    .map(([expected, servers]) => `${expected} → ${servers.join(", ") || "none"}`)
    .join("; ");
}

/** @param {Pack} pack */
function overridesText({ overrides }) {
  return overrides ? indented(overrides).join("") : "{}";
}

/** @param {Policy} policy */
function currentAdjustments({ pack }) {
  if (!pack) return "It is no longer a pack.";
  return [
    facts([
      ["Name", `${pack.name} ${pack.version}`],
      ["Servers", bindingWords(pack)],
      ["Rules switched off", commaList(pack.disable.map(code)) || "None"],
    ]),
    pane("Overrides", h("pre", {}, overridesText(pack))),
  ];
}

/**
 * @param {Policy} policy
 * @param {Pack} pack
 * @param {Reload} reload
 */
function openAdjustment(policy, pack, reload) {
  let base = pack;
  /** @type {((latest: Pack) => void)[]} */
  const followers = [];

  /**
   * Fills a control. One that was left alone follows a newer version, and so undoes none of it.
   * @template {HTMLInputElement | HTMLTextAreaElement} C
   * @param {C} control
   * @param {(pack: Pack) => string} textOf
   */
  function filled(control, textOf) {
    control.value = textOf(pack);
    followers.push((latest) => {
      if (control.value === textOf(base)) control.value = textOf(latest);
    });
    return control;
  }

  const overrides = filled(textArea({ rows: 6 }), overridesText);
  const disable = filled(input(), (each) => each.disable.join(", "));
  const bindings = Object.keys(pack.bind).map((expected) => ({
    expected,
    servers: filled(input(), (each) => each.bind[expected]?.join(", ") ?? ""),
  }));
  const subject = {
    seen: policy,
    read: () => get(route`policies/${policy.name}`),
    describe: currentAdjustments,
    // Another version of the pack may expect servers for which this form has no field.
    stillApplies: (/** @type {Policy} */ latest) =>
      !!latest.pack && Object.keys(latest.pack.bind).join() === Object.keys(pack.bind).join(),
    onGoOn(/** @type {Policy} */ latest) {
      for (const follow of followers) follow(latest.pack ?? base);
      base = latest.pack ?? base;
    },
  };

  /** @param {string} version */
  async function run(version) {
    const saved = await sendBasedOn(version, "PUT", route`packs/${policy.name}`, {
      settings: typedObject(overrides.value, "The overrides"),
      disable: typedList(disable.value),
      bind: Object.fromEntries(
        bindings.map(({ expected, servers }) => [expected, typedList(servers.value)]),
      ),
    });
    return `Saved. ${liveWords(saved)}`;
  }

  openChangeDialog(
    `Adjust ${policy.name}`,
    [
      field(
        "Overrides, as JSON",
        overrides,
        'A merge patch, with rules by label: {"rules": {"LABEL": {"verdict": "audit"}}}',
      ),
      field("Rules to switch off", disable, "Labels, with commas between them."),
      bindings.map(({ expected, servers }) => field(`Servers that stand for ${expected}`, servers)),
    ],
    subject,
    { text: "Save", run },
    reload,
  );
}
