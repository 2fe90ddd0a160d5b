// What is wrong with the gateway, and what waits for a person.

/** @import { Child } from "../../lib/dom.js" */
/** @import { Status } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { counted } from "../../lib/format.js";
import { may } from "../../lib/session.js";
import { badge } from "../../ui/badges.js";
import { card, code, commaList, linkButton, muted, notice } from "../../ui/blocks.js";
import { byUrgency, needsLogin, needsReview, serverBadge, serverState } from "../server/state.js";

const MOST_OF_A_KIND = 5;

/** @param {Status} status */
export function faults(status) {
  return [
    status.failed_tasks.length > 0 &&
      notice("danger", "The gateway is not ready: a background task has died", [
        commaList(status.failed_tasks.map(code)),
        ". Its log says why. Restart the gateway.",
      ]),
    status.store_failing &&
      notice(
        "danger",
        "The store cannot be written",
        "Decisions cannot be saved. The gateway's log says why.",
      ),
    status.reload_failure &&
      notice("warn", "The config on disk is not what is being served", status.reload_failure),
    status.config_disagrees &&
      notice("warn", "The replicas run different configs", "Compare their digests below."),
  ];
}

/** @param {Status} status */
export function decisions({ pending_approvals, servers, held_skills }) {
  const verb = may("developer") ? "Review" : "View";
  const waiting = servers
    .filter((server) => needsReview(server) || needsLogin(server))
    .sort(byUrgency);
  const rows = [
    pending_approvals > 0 &&
      row(
        badge("warn", "Held"),
        counted(pending_approvals, "call"),
        "Waiting to be approved or denied.",
        may("developer") && linkButton("Decide", "approvals"),
      ),
    ...waiting
      .slice(0, MOST_OF_A_KIND)
      .map((server) =>
        row(
          serverBadge(server),
          server.name,
          serverState(server).meaning,
          linkButton(verb, "servers", server.name),
        ),
      ),
    remainder(waiting.length, "servers"),
    ...held_skills
      .slice(0, MOST_OF_A_KIND)
      .map((id) =>
        row(
          badge("warn", "Skill"),
          id,
          "Its calls are held or denied until it is released.",
          linkButton(verb, "skills", id),
        ),
      ),
    remainder(held_skills.length, "skills"),
  ].filter(Boolean);
  if (rows.length === 0) {
    return notice(
      "good",
      "Nothing needs a decision",
      "Held calls, changed servers and quarantined skills will appear here.",
    );
  }
  return card("Needs a decision", h("ul", "decisions", rows));
}

/**
 * @param {Child} kind
 * @param {string} subject
 * @param {string} meaning
 * @param {Child} action
 */
function row(kind, subject, meaning, action) {
  return h(
    "li",
    {},
    h("div", "kind", kind),
    h("p", {}, h("strong", {}, subject), " ", muted(meaning)),
    action,
  );
}

/**
 * @param {number} count
 * @param {string} section
 */
function remainder(count, section) {
  const rest = count - MOST_OF_A_KIND;
  return rest > 0 && row(null, `${rest} more`, `See all ${section}.`, linkButton("Open", section));
}
