// Two versions of a text, side by side.

/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";
import { unmatchedLines } from "../lib/lines.js";

/** @param {Child[]} panes */
export function sideBySide(...panes) {
  return h("div", "side-by-side", panes);
}

/**
 * @param {string} title
 * @param {Child} body
 */
export function pane(title, body) {
  return h("section", { class: "pane", "aria-label": title }, h("h3", {}, title), body);
}

/**
 * A text, with a mark on each line that the other lacks.
 * @param {string} text
 * @param {string} other
 */
export function comparedText(text, other) {
  const lines = text.split("\n");
  const unmatched = unmatchedLines(lines, other.split("\n"));
  return h(
    "pre",
    {},
    lines.map((line, index) => [
      index > 0 && "\n",
      unmatched.has(index) ? h("mark", {}, line) : line,
    ]),
  );
}
