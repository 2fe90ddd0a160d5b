/** @import { CallEvent, Page } from "../lib/types.js" */
import { get, route, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { label, number } from "../lib/format.js";
import { button, refusalSlot } from "../ui/actions.js";
import { stateBadge } from "../ui/badges.js";
import {
  card,
  code,
  commaList,
  digest,
  facts,
  link,
  muted,
  notice,
  padded,
  pageHeader,
} from "../ui/blocks.js";
import { explanationView } from "../ui/explanation.js";
import { callFindingsView } from "../ui/findings.js";
import { jsonView } from "../ui/json-view.js";
import { table } from "../ui/table.js";
import { exactTime } from "../ui/time.js";

/** @type {Page} */
export async function eventPage({ id }) {
  /** @type {CallEvent} */
  const event = await get(route`events/${id}`);
  return [
    pageHeader(event.tool, {
      parent: link("Events", "events"),
      badges: stateBadge(event.verdict),
      lead: event.reason,
    }),
    event.failures.map((failure) => notice("danger", "A policy failed", failure)),
    h(
      "div",
      "card padded",
      facts([
        ["Time", exactTime(event.time)],
        ["Kind", event.kind !== "call" && label(event.kind)],
        ["Caller", event.principal],
        ["Outcome", label(event.outcome)],
        ["Duration", event.duration_ms > 0 && `${number(event.duration_ms)} ms`],
        [
          "Policy",
          event.policy && [
            link(event.policy, "policies", event.policy),
            `, revision ${event.revision}`,
          ],
        ],
        ["Rule", event.rule && code(event.rule)],
        ["Skills", commaList(event.skills.map((id) => link(id, "skills", id)))],
        ["Held call", event.approval_id && link(event.approval_id, "approvals", event.approval_id)],
        ["Session", digest(event.session)],
        ["Id", code(event.id)],
      ]),
    ),
    !!event.findings?.length && card("Findings", padded(callFindingsView(event.findings))),
    event.arguments &&
      card(
        "Arguments",
        padded(jsonView(event.arguments)),
        muted("Shortened, with likely secrets masked"),
      ),
    event.shadow.length > 0 &&
      card(
        "In shadow",
        table(
          [
            ["Policy", (answer) => link(answer.policy, "policies", answer.policy)],
            ["Would be", (answer) => stateBadge(answer.verdict)],
            ["Reason", (answer) => answer.reason, "prose"],
            ["Revision", (answer) => answer.revision, "number"],
          ],
          event.shadow,
        ),
      ),
    event.kind === "call" && secondOpinion(event),
  ];
}

/** @param {CallEvent} event */
function secondOpinion({ id }) {
  const result = h(
    "div",
    { "aria-live": "polite" },
    muted("See how today's policies would judge this call, rule by rule. Nothing is sent."),
  );
  const run = async () => fill(result, explanationView(await send("POST", "test", { event: id })));
  return card("Today's verdict", padded(result, refusalSlot()), button("Judge again", run));
}
