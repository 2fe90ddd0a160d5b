// The scanner's findings, as notes and as marks in the text that they are about.

/** @import { Child } from "../lib/dom.js" */
/** @import { CallFinding, Finding } from "../lib/types.js" */
import { h } from "../lib/dom.js";
import { label } from "../lib/format.js";
import { speltNodes } from "../lib/text.js";
import { badge } from "./badges.js";

const TONES = /** @type {const} */ ({ info: "neutral", warn: "warn", error: "danger" });

/** @typedef {{ text: string, tag?: "ins" | "del" }} Run */

/** @param {Finding} finding */
export function isSerious(finding) {
  return finding.severity !== "info" && !finding.waived;
}

/**
 * @param {Finding} finding
 * @param {{ inPlace?: boolean, action?: Child }} [options] In place, the text is marked just above.
 */
export function findingNote(finding, { inPlace = false, action } = {}) {
  const { name, part, pointer, line } = finding.place;
  const tone = finding.waived ? "neutral" : TONES[finding.severity];
  return h(
    "div",
    `finding ${tone}`,
    h(
      "div",
      {},
      h(
        "p",
        {},
        h("strong", {}, label(finding.pass)),
        " ",
        finding.waived && [badge("neutral", "Waived"), " "],
        speltNodes(finding.explanation),
      ),
      !inPlace && finding.text && h("p", "excerpt", speltNodes(finding.text)),
      !inPlace &&
        h("p", "hint", `In ${name || part}`, pointer ? ` at ${pointer}` : `, line ${line}`),
    ),
    action,
  );
}

/**
 * What a policy found in a call. Those that are steps of a chain are drawn in order, up to each send.
 * @param {CallFinding[]} findings
 */
export function callFindingsView(findings) {
  const isStep = (/** @type {CallFinding} */ { id }) => id.startsWith("chain.");
  /** @type {string[][]} */
  const chains = [[]];
  for (const { id, text } of findings.filter(isStep)) {
    chains.at(-1)?.push(text);
    if (id === "chain.send") chains.push([]);
  }
  const stepView = (/** @type {string} */ text) =>
    h(
      "li",
      {},
      text.split("`").map((part, index) => h(index % 2 ? "code" : "span", {}, speltNodes(part))),
    );
  return [
    chains
      .filter((steps) => steps.length > 0)
      .map((steps) => h("ol", "chain", steps.map(stepView))),
    findings.filter((finding) => !isStep(finding)).map(callFindingNote),
  ];
}

/**
 * @param {CallFinding} finding
 */
function callFindingNote({ id, text }) {
  return h(
    "div",
    "finding warn",
    h("div", {}, h("strong", {}, id), text && h("p", "excerpt", speltNodes(text))),
  );
}

/**
 * Where a finding's excerpt stands in a text. The excerpt is on one line and may be cut short,
 * and the text may be JSON.
 * @param {string} text With its invisible characters spelt out.
 * @param {Finding} finding
 * @returns {[start: number, end: number] | null}
 */
export function locate(text, finding) {
  const excerpt = finding.text.replace(/…$/, "");
  if (!excerpt) return null;
  const original = excerpt.replaceAll("\\n", "\n").replaceAll("<U+0009>", "\t");
  const lineStart = text.split("\n", finding.place.line - 1).join("\n").length;
  for (const from of [lineStart, 0]) {
    for (const form of [excerpt, original, JSON.stringify(original).slice(1, -1)]) {
      const start = text.indexOf(form, from);
      if (start >= 0) return [start, start + form.length];
    }
  }
  return null;
}

/**
 * Draws runs of text, with a mark over each finding, even across runs.
 * @param {Run[]} runs
 * @param {Finding[]} findings
 * @returns {Child}
 */
export function markedText(runs, findings) {
  const whole = runs.map((run) => run.text).join("");
  const ranges = findings
    .map((finding) => locate(whole, finding))
    .filter((range) => range !== null);
  const edges = [...new Set(ranges.flat())].sort((a, b) => a - b);
  let end = 0;
  return runs.map(({ text, tag }) => {
    const start = end;
    end += text.length;
    const cuts = [start, ...edges.filter((edge) => edge > start && edge < end)];
    const pieces = cuts.map((cut, index) => {
      const nodes = speltNodes(whole.slice(cut, cuts[index + 1] ?? end));
      return ranges.some(([from, to]) => from <= cut && cut < to) ? h("mark", {}, nodes) : nodes;
    });
    return tag ? h(tag, {}, pieces) : pieces;
  });
}
