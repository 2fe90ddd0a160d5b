// Notes on held calls. One that is not yet sent outlasts a look at another call, and a conflict.

/** @import { Hold } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { field, noteInput } from "../../ui/forms.js";

/** @type {Map<string, string>} By hold. */
const typed = new Map();

/**
 * @param {Hold} hold
 * @param {string} [placeholder]
 */
export function noteFor({ id }, placeholder) {
  const note = noteInput({ maxlength: 1000, placeholder }, typed.get(id));
  note.addEventListener("input", () => typed.set(id, note.value));
  note.addEventListener("keydown", (event) => event.key === "Escape" && note.blur());
  return note;
}

/** @param {Hold} hold */
export function forgetNote({ id }) {
  typed.delete(id);
}

/**
 * What was typed for a call that was settled meanwhile.
 * @param {Hold} hold
 * @param {boolean} isStillTyping
 */
export function unsentNote(hold, isStillTyping) {
  const note = noteFor(hold);
  if (note.value ? note.value === hold.note : !isStillTyping) return null;
  return { note, element: h("div", "decision", field("Your note, which was not sent", note)) };
}
