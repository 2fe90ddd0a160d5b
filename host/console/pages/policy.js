/** @import { Page, Policy, Visit } from "../lib/types.js" */
import { explain, get, isConflict, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { link, notice, pageHeader } from "../ui/blocks.js";
import { drafts, strandedDraft } from "./policy/drafts.js";
import { settingsCard, settingsEditor } from "./policy/editor.js";
import { packCard } from "./policy/pack.js";
import { replayCard } from "./policy/replay.js";
import { modeButton, revisionsCard } from "./policy/rollout.js";
import { shadowCard } from "./policy/shadow.js";
import { policyBadges, policySummary } from "./policy/summary.js";
import { trialCard } from "./policy/trial.js";

/** @type {Page} */
export async function policyPage(visit) {
  try {
    return policyView(await get(route`policies/${visit.id}`), visit);
  } catch (error) {
    if (!drafts.has(visit.id) || !isConflict(error)) throw error;
    return [
      pageHeader(visit.id, { parent: link("Policies", "policies"), lead: explain(error) }),
      strandedDraft(visit.id, visit.reload),
    ];
  }
}

/**
 * @param {Policy} policy
 * @param {Visit} visit
 */
function policyView(policy, visit) {
  const canJudge = may("developer") && policy.enabled;
  const editor = canJudge && !policy.pack ? settingsEditor(policy, visit) : null;
  const settings = policy.enabled && (editor?.element ?? settingsCard(policy));
  /** @type {import("./policy/editor.js").Judge} */
  const judge = editor?.judge ?? ((ask) => ask({ policy: policy.name }));
  return [
    pageHeader(policy.name, {
      parent: link("Policies", "policies"),
      badges: policyBadges(policy),
      actions: canJudge && modeButton(policy, visit.reload),
    }),
    policy.distrusted &&
      notice(
        "danger",
        `It ${policy.mode === "shadow" ? "would deny" : "denies"} every call that it judges`,
        policy.distrusted,
      ),
    policy.warnings.map((warning) => notice("warn", "Warning", warning)),
    !editor && may("developer") && strandedDraft(policy.name, visit.reload),
    policy.enabled && policySummary(policy),
    canJudge && shadowCard(policy, visit),
    policy.pack &&
      packCard(policy, policy.pack, !policy.declared && may("developer"), visit.reload),
    canJudge ? h("div", "columns", settings, trialCard(judge, visit)) : settings,
    canJudge && replayCard(judge),
    revisionsCard(policy, visit.reload),
  ];
}
