// A candidate or a shadow policy: what it would have done to live traffic, and its promotion.

/** @import { Policy, Visit } from "../../lib/types.js" */
import { explain, get, route, sendBasedOn } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { button } from "../../ui/actions.js";
import { decisionButton } from "../../ui/arming.js";
import { card, code, muted, notice, padded } from "../../ui/blocks.js";
import { applyChange } from "../../ui/changes.js";
import { comparedText, pane, sideBySide } from "../../ui/comparison.js";
import { confirm } from "../../ui/dialog.js";
import { packFacts } from "./pack.js";
import { differencesView } from "./replay.js";
import { liveWords, settingsText } from "./summary.js";

/**
 * @param {Policy} policy
 * @param {Visit} visit
 */
export function shadowCard(policy, visit) {
  const { name, version, mode, candidate, candidate_spec, revision, declared } = policy;
  if (candidate === null && mode !== "shadow") return null;
  const inShadow = candidate ?? revision;
  const report = h("div", {}, padded(muted("Comparing it with live traffic…")));
  get(route`policies/${name}/shadow`).then(
    (differences) => fill(report, differencesView(differences)),
    (error) => fill(report, padded(explain(error))),
  );

  const promote = () =>
    applyChange(
      sendBasedOn(version, "POST", route`policies/${name}/promote`, { revision: inShadow }),
      { done: liveWords, refused: "Not promoted" },
      visit.reload,
    );
  const drop = () =>
    applyChange(
      sendBasedOn(version, "DELETE", route`policies/${name}/candidate`),
      { done: () => "Candidate dropped.", refused: "Not dropped" },
      visit.reload,
    );
  const pack = candidate_spec?.pack;
  const askToPromote = () =>
    confirm(
      `Enforce revision ${inShadow}?`,
      `${pack ? `${pack.name} ${pack.version}` : "It"} decides calls from now on. You can roll it back.`,
      { text: "Enforce", run: promote },
    );
  const actions = [
    candidate !== null && decisionButton("Drop candidate", drop, visit),
    !policy.candidate_outdated && button("Promote", askToPromote, "primary"),
  ];
  return card(
    `Revision ${inShadow} runs in shadow`,
    [
      (policy.candidate_outdated || pack) &&
        padded(policy.candidate_outdated && outdatedNotice(policy), pack && packFacts(pack)),
      report,
      candidate_spec && candidateSettings(policy, settingsText(candidate_spec)),
    ],
    declared ? muted("Promote it in the config file") : actions,
  );
}

/** @param {Policy} policy */
function outdatedNotice({ name, revision, pack }) {
  return notice("warn", "This candidate is outdated, and cannot be promoted", [
    `Revision ${revision} went live after it was made, and promoting it would undo that. `,
    pack
      ? [
          "To make it current, run ",
          code(`callgate pack update ${name} SOURCE --shadow`),
          " again.",
        ]
      : "To make it current, repeat its edit in the settings below, and run that in shadow.",
  ]);
}

/**
 * @param {Policy} policy
 * @param {string} candidate
 */
function candidateSettings(policy, candidate) {
  const live = settingsText(policy);
  return h(
    "details",
    { class: "padded", open: policy.candidate_outdated },
    h("summary", {}, "The candidate's settings"),
    sideBySide(
      pane(`Candidate, revision ${policy.candidate}`, comparedText(candidate, live)),
      pane(`Live, revision ${policy.revision}`, comparedText(live, candidate)),
    ),
  );
}
