// Edits a policy's settings. Only the gateway parses them, and its errors place the cursor.

/** @import { Policy, Visit } from "../../lib/types.js" */
import { address, replaceAddress } from "../../lib/address.js";
import { route, send, sendBasedOn } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { toYaml } from "../../lib/yaml.js";
import { button, copyButton, refusalSlot } from "../../ui/actions.js";
import { armedButton } from "../../ui/arming.js";
import { badge } from "../../ui/badges.js";
import { card, code, notice, padded } from "../../ui/blocks.js";
import { applyChange } from "../../ui/changes.js";
import { codeArea } from "../../ui/code-area.js";
import { comparedText, pane, sideBySide } from "../../ui/comparison.js";
import { toast } from "../../ui/toast.js";
import { drafts } from "./drafts.js";
import { takesRules, withRuleFor } from "./rules.js";
import { liveWords, settingsText, settingsTree } from "./summary.js";

/**
 * Runs a request about a policy: with the edit, if there is one.
 * @typedef {<T>(ask: (subject: { policy: string, with?: { settings: string } }) => Promise<T>) => Promise<T>} Judge
 */

/** @param {Policy} policy */
export function settingsCard(policy) {
  return card("Settings", padded(h("pre", {}, settingsText(policy))));
}

/**
 * @param {Policy} policy
 * @param {Visit} visit
 */
export function settingsEditor(policy, { query, reload }) {
  const { name } = policy;
  const stored = settingsText(policy);
  const gap = takesRules(policy) && query.get("rule");
  if (gap) {
    const text = toYaml(withRuleFor(settingsTree(policy), gap));
    drafts.set(name, { text, version: policy.version });
  }
  const editor = codeArea("Settings", drafts.get(name)?.text ?? stored);
  const { area } = editor;
  const state = h("span", "row");
  const warning = h("div", "stack");
  const liveText = h("div", {});
  /** It stays in view after going on, while the edit takes in what it lacks. */
  const showsLive = isBehind();

  function basis() {
    return drafts.get(name)?.version ?? policy.version;
  }

  function isBehind() {
    return basis() !== policy.version;
  }

  function noteEdit() {
    if (area.value === stored) drafts.delete(name);
    else drafts.set(name, { text: area.value, version: basis() });
    fill(state, drafts.has(name) && [badge("info", "Edited"), button("Discard", discard, "small")]);
    if (showsLive) fill(liveText, comparedText(stored, area.value));
    if (!isBehind()) fill(warning);
  }

  function goOn() {
    drafts.set(name, { text: area.value, version: policy.version });
    noteEdit();
    area.focus();
  }

  function discard() {
    drafts.delete(name);
    return reload();
  }

  /** @type {Judge} */
  async function judge(ask) {
    try {
      return await ask({
        policy: name,
        with: drafts.has(name) ? { settings: area.value } : undefined,
      });
    } catch (error) {
      const [, line, column] = /settings\.yaml:(\d+):(\d+)/.exec(String(error)) ?? [];
      if (line) editor.pointAt(Number(line), Number(column));
      throw error;
    }
  }

  async function check() {
    await judge((subject) => send("POST", "test", { ...subject, tool: "callgate.check" }));
    toast("The settings are valid.");
  }

  /**
   * @param {string} target
   * @param {(saved: Policy) => string} done
   */
  function save(target, done) {
    if (!drafts.has(name)) throw new Error("Nothing has been edited.");
    const saving = judge(async (subject) => {
      const saved = await sendBasedOn(basis(), "PUT", target, subject.with);
      drafts.delete(name);
      return saved;
    });
    return applyChange(saving, { done, refused: "Not saved. Your edit is kept below" }, reload);
  }

  const saveLive = () => save(route`policies/${name}`, (saved) => `Saved. ${liveWords(saved)}`);
  const saveCandidate = () =>
    save(
      route`policies/${name}/candidate`,
      (saved) => `The edit runs in shadow, as revision ${saved.candidate}.`,
    );
  const saveButtons =
    policy.mode === "shadow"
      ? button("Save", saveLive, "primary")
      : [button("Save and enforce", saveLive), button("Run in shadow", saveCandidate, "primary")];
  if (showsLive) fill(warning, behindNotice(policy, goOn));
  area.addEventListener("input", noteEdit);
  noteEdit();
  if (gap) {
    replaceAddress(address("policies", name));
    requestAnimationFrame(() => editor.selectLast("pending_approval"));
  }
  const element = card(
    "Settings",
    h(
      "div",
      "padded stack editor",
      gap &&
        h(
          "p",
          "muted",
          "The last rule is new, and holds the calls of ",
          code(gap),
          ". Choose its verdict.",
        ),
      policy.declared &&
        h(
          "p",
          "muted",
          "The config file declares this policy. Try an edit here, then copy it there.",
        ),
      warning,
      showsLive
        ? sideBySide(
            pane("Your edit", editor.element),
            pane(`Live, revision ${policy.revision}`, liveText),
          )
        : editor.element,
      refusalSlot(),
      h(
        "div",
        "row end",
        button("Check", check),
        copyButton("Copy", area),
        !policy.declared && saveButtons,
      ),
    ),
    state,
  );
  return { element, judge };
}

/**
 * @param {Policy} policy
 * @param {() => void} goOn
 */
function behindNotice({ revision, candidate }, goOn) {
  return notice(
    "warn",
    "This policy has changed since you began your edit",
    [
      "The marked lines are live, and saving your edit would drop them. Copy over those that should stay.",
      candidate !== null &&
        ` Running it in shadow would replace the candidate, revision ${candidate}.`,
    ],
    armedButton(`Go on from revision ${revision}`, goOn),
  );
}
