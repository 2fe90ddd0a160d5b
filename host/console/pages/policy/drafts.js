// Unsaved edits of policies. Each outlasts a visit to another page, and keeps the version that it
// was started from until its author chooses a newer one.

/** @import { Reload } from "../../lib/types.js" */
import { h } from "../../lib/dom.js";
import { button, copyButton } from "../../ui/actions.js";
import { card, padded } from "../../ui/blocks.js";
import { codeArea } from "../../ui/code-area.js";

/** @type {Map<string, { text: string, version: string }>} By policy. */
export const drafts = new Map();

/**
 * The edit of a policy that has since been removed, switched off or replaced by a pack.
 * @param {string} name
 * @param {Reload} reload
 */
export function strandedDraft(name, reload) {
  const draft = drafts.get(name);
  if (!draft) return null;
  const { area, element } = codeArea("Your edit", draft.text);
  area.readOnly = true;
  const discard = () => {
    drafts.delete(name);
    return reload();
  };
  return card(
    "Your unsaved edit",
    padded(h("p", "muted", "This policy can no longer be edited here."), element),
    [copyButton("Copy", area), button("Discard", discard)],
  );
}
