/** @import { Child } from "../lib/dom.js" */
import { h } from "../lib/dom.js";
import { attempt } from "./actions.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let lastId = 0;

/**
 * @param {string} style
 * @param {() => unknown} submit
 * @param {Child[]} children
 */
export function form(style, submit, ...children) {
  const element = h("form", style, children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(element, submit);
  });
  return element;
}

/** @param {string} text */
export function submitButton(text, style = "primary") {
  return h("button", { type: "submit", class: `button ${style}` }, text);
}

/**
 * @param {string} name
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(name, control, hint) {
  control.id = `field-${++lastId}`;
  const hintId = `${control.id}-hint`;
  if (hint) control.setAttribute("aria-describedby", hintId);
  return h(
    "div",
    "field",
    h("label", { for: control.id }, name),
    control,
    hint && h("p", { class: "hint", id: hintId }, hint),
  );
}

/** @param {Attributes} [attributes] */
export function input(attributes = {}, value = "") {
  return Object.assign(h("input", { type: "text", ...VERBATIM, ...attributes }), { value });
}

/**
 * For the words that go with a decision. Enter ends a line by habit, so here it submits nothing.
 * @param {Attributes} [attributes]
 */
export function noteInput(attributes = {}, value = "") {
  const element = input(attributes, value);
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) event.preventDefault();
  });
  return element;
}

/** @param {Attributes} [attributes] */
export function textArea(attributes = {}, value = "") {
  return Object.assign(h("textarea", { rows: 3, ...VERBATIM, ...attributes }), { value });
}

/**
 * @param {Record<string, string>} titles By value.
 * @param {string | null} [chosen]
 */
export function select(titles, chosen) {
  return h(
    "select",
    {},
    Object.entries(titles).map(([value, title]) =>
      h("option", { value, selected: value === chosen }, title),
    ),
  );
}

/** @param {Child} text */
export function checkbox(text, checked = false) {
  const box = h("input", { type: "checkbox", checked });
  return { box, element: h("label", "checkbox", box, h("span", {}, text)) };
}
