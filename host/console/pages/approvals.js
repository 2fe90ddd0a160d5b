/** @import { Grant, Hold, Listing, Page, Visit } from "../lib/types.js" */
import { get, getAll, route, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { decisionButton } from "../ui/arming.js";
import { stateBadge } from "../ui/badges.js";
import { code, empty, link, pageHeader, tabs } from "../ui/blocks.js";
import { applyChange } from "../ui/changes.js";
import { logView } from "../ui/log.js";
import { table } from "../ui/table.js";
import { exactTime, relativeTime } from "../ui/time.js";
import { Queue } from "./approvals/queue.js";

const VIEWS = { "": "Waiting", history: "History", grants: "Grants" };

/** @type {Page} */
export async function approvalsPage(visit) {
  const view = Object.keys(VIEWS).find((known) => known === visit.query.get("view")) ?? "";
  const header = pageHeader("Held calls", { actions: tabs("approvals", "view", view, VIEWS) });
  if (view === "history") return [header, await holdHistory(visit)];
  if (view === "grants") return [header, await grants(visit)];
  return [header, await new Queue(visit.signal).open(visit.id)];
}

/** @param {Visit} visit */
function holdHistory({ signal }) {
  return logView({
    name: "held-calls",
    signal,
    /** @returns {Promise<Listing<Hold>>} */
    read: (cursor, limit) => get("approvals", { cursor, limit }),
    columns: [
      ["Tool", (hold) => link(code(hold.tool), "approvals", hold.id)],
      ["State", (hold) => stateBadge(hold.state)],
      ["Caller", (hold) => hold.principal],
      ["Reviewer", (hold) => hold.reviewer],
      ["Note", (hold) => hold.note, "prose"],
      ["Held", (hold) => exactTime(hold.created_at)],
    ],
    whenEmpty: empty(
      "No call has been held lately",
      "Each held call is listed here with its decision.",
    ),
  });
}

/** @param {Visit} visit */
async function grants(visit) {
  /** @type {Grant[]} */
  const items = await getAll("grants");
  if (items.length === 0) {
    return h(
      "div",
      "card",
      empty(
        "No grants",
        "When you approve a held call, you can let calls like it through for a time.",
      ),
    );
  }
  const revoke = (/** @type {Grant} */ grant) =>
    applyChange(
      send("DELETE", route`grants/${grant.id}`),
      { done: () => "Grant revoked.", refused: "Not revoked" },
      visit.reload,
    );
  return h(
    "div",
    "card",
    table(
      [
        ["Tool", (grant) => code(grant.tool)],
        ["Caller", (grant) => grant.principal],
        ["Covers", (grant) => grant.covers, "prose"],
        ["Granted by", (grant) => grant.granted_by],
        ["Ends", (grant) => relativeTime(grant.expires_at)],
        [
          "Actions",
          (grant) => decisionButton("Revoke", () => revoke(grant), visit, "small"),
          "actions",
        ],
      ],
      items,
    ),
  );
}
