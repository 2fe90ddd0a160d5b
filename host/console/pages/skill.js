/** @import { Page, Part, Skill, Visit } from "../lib/types.js" */
import { get, isConflict, route, sendBasedOn } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { label, shortDigest } from "../lib/format.js";
import { may } from "../lib/session.js";
import { button, refusalSlot } from "../ui/actions.js";
import { decisionButton } from "../ui/arming.js";
import {
  card,
  code,
  commaList,
  digest,
  facts,
  link,
  notice,
  padded,
  pageHeader,
} from "../ui/blocks.js";
import { applyChange, showConflict } from "../ui/changes.js";
import { isSerious } from "../ui/findings.js";
import { relativeTime } from "../ui/time.js";
import { toast } from "../ui/toast.js";
import { modeBadge, modeWords, scoreCard } from "./skill/score.js";
import { skillText } from "./skill/text.js";
import { waiveButton } from "./skill/waiver.js";

const MEANINGS = {
  allow: "Policies decide its calls.",
  quarantine: "Each of its calls is held until it is released.",
  block: "Its calls are denied, and its tools are not listed.",
};

/** @type {Page} */
export async function skillPage(visit) {
  const { id, reload } = visit;
  /** @type {[Skill, { digest: string, parts: Part[] } | false]} */
  const [skill, text] = await Promise.all([
    get(route`skills/${id}`),
    may("developer") && get(route`skills/${id}/text`),
  ]);
  if (text && text.digest !== skill.digest)
    throw new Error("The skill changed while it was being read.");

  const rescan = () =>
    applyChange(
      sendBasedOn(skill.version, "POST", route`skills/${skill.id}/rescan`),
      { done: (scanned) => `Scanned again: ${modeWords(scanned)}`, refused: "Not scanned again" },
      reload,
    );
  const waive = (/** @type {string} */ cause) => may("admin") && waiveButton(skill, cause, reload);
  return [
    pageHeader(skill.name, {
      parent: link("Skills", "skills"),
      badges: modeBadge(skill),
      lead: MEANINGS[skill.mode],
      actions: may("developer") && button("Rescan", rescan),
    }),
    isBlockedByScan(skill) &&
      notice(
        "warn",
        "The scan calls for a block, which approval cannot lift",
        "Mend the skill, or have an Admin waive the cause.",
      ),
    h(
      "div",
      "columns",
      h("div", "stack", skillText(text ? text.parts : null, skill.findings, waive)),
      h("div", "stack", scoreCard(skill, waive), details(skill)),
    ),
    may("developer") &&
      skill.mode !== "allow" &&
      !isBlockedByScan(skill) &&
      releaseBar(skill, visit),
  ];
}

/** @param {Skill} skill */
function isBlockedByScan(skill) {
  return skill.scan_verdict === "blocked" || skill.risk_band === "critical";
}

/**
 * @param {Skill} skill
 * @param {Visit} visit
 */
function releaseBar({ id, version, digest, findings }, visit) {
  async function approve() {
    try {
      /** @type {Skill} */
      const now = await sendBasedOn(version, "POST", route`skills/${id}/approve`, { digest });
      if (now.mode === "allow") toast(`Released ${now.name}.`);
      else toast(`Approved, but ${modeWords(now)}`, "danger");
    } catch (error) {
      const latest = isConflict(error) && (await get(route`skills/${id}`).catch(() => null));
      const hasMoved = latest && latest.digest !== digest;
      const title = hasMoved ? "Not released: the skill changed again" : "Not released";
      return showConflict(error, title, visit.reload);
    }
    await visit.reload();
  }
  const isSuspect = findings.some(isSerious);
  return h(
    "div",
    "card decision-bar",
    refusalSlot(),
    h(
      "p",
      "muted",
      isSuspect
        ? "Releasing accepts the findings, for this text only."
        : "The release covers this text only.",
    ),
    h(
      "div",
      "row end",
      decisionButton(`Release ${shortDigest(digest)}`, approve, visit, isSuspect ? "" : "primary"),
    ),
  );
}

/** @param {Skill} skill */
function details(skill) {
  const { allowed_tools, scopes } = skill.manifest;
  const listed = (/** @type {string[] | null} */ items) => commaList((items ?? []).map(code));
  return card(
    "Details",
    padded(
      facts([
        ["Kind", label(skill.kind)],
        ["Source", label(skill.source)],
        ["Server", skill.server && link(skill.server, "servers", skill.server)],
        ["Path", skill.folder && code(skill.folder)],
        ["Digest", digest(skill.digest)],
        ["Scanned", relativeTime(skill.scanned_at)],
        ["Reviewed", skill.approved ? "Yes" : "Not yet"],
        ["Tools", listed(allowed_tools)],
        ["Network", listed(scopes.network)],
        ["Reads", listed(scopes.filesystem.read)],
        ["Writes", listed(scopes.filesystem.write)],
        ["Data", listed(scopes.data)],
      ]),
    ),
  );
}
