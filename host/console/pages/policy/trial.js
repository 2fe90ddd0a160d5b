/** @import { Visit } from "../../lib/types.js" */
/** @import { Judge } from "./editor.js" */
import { send } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { typedObject } from "../../lib/json.js";
import { refusalSlot } from "../../ui/actions.js";
import { card } from "../../ui/blocks.js";
import { explanationView } from "../../ui/explanation.js";
import { field, form, input, submitButton, textArea } from "../../ui/forms.js";

/**
 * @param {Judge} judge
 * @param {Visit} visit
 */
export function trialCard(judge, { query, keep }) {
  const { tool, principal, callArguments } = keep("trial", () => ({
    tool: input({ required: true, placeholder: "server.tool" }, query.get("rule") ?? ""),
    principal: input({ placeholder: "agent" }),
    callArguments: textArea({ placeholder: '{ "path": "/etc/passwd" }' }),
  }));
  const result = h("div", { "aria-live": "polite" });

  async function run() {
    fill(result);
    const call = {
      tool: tool.value.trim(),
      principal: principal.value.trim() || undefined,
      arguments: typedObject(callArguments.value, "The arguments"),
    };
    fill(
      result,
      explanationView(await judge((subject) => send("POST", "test", { ...subject, ...call }))),
    );
  }

  return card(
    "Try a call",
    form(
      "padded stack",
      run,
      field("Tool", tool),
      field("Caller", principal),
      field("Arguments", callArguments, "Nothing is sent or recorded."),
      refusalSlot(),
      h("div", "row end", submitButton("Try", "")),
      result,
    ),
  );
}
