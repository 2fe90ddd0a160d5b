// What became of a held call, in words taken from the gateway's reply.

/** @import { Hold } from "../../lib/types.js" */
import { notice } from "../../ui/blocks.js";

const VERBS = new Map([
  ["approved", "Approved"],
  ["redeemed", "Approved"],
  ["denied", "Denied"],
]);

/** @param {Hold} hold */
function verb({ state }) {
  return VERBS.get(state) ?? "Decided";
}

/** @param {Hold} hold */
export function decisionWords(hold) {
  return `${verb(hold)} ${hold.tool}${hold.grant ? `, with a grant. ${hold.grant.covers}` : "."}`;
}

/** @param {Hold} hold */
export function earlierDecisionNotice(hold) {
  return notice(
    "warn",
    `Already ${verb(hold).toLowerCase()} by ${hold.reviewer}`,
    "That decision stands, and yours changed nothing.",
  );
}
