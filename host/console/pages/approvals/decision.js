// Approves or denies one held call, by pointer or by key.

/** @import { Decided, Hold } from "../../lib/types.js" */
import { isConflict, route, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { currentUser } from "../../lib/session.js";
import { attempt, refusalSlot } from "../../ui/actions.js";
import { armingDelay } from "../../ui/arming.js";
import { field, select } from "../../ui/forms.js";
import { noteFor } from "./notes.js";

const GRANTS = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "8h": "8 hours",
  "1d": "1 day",
  "7d": "7 days",
};
const NOTE_PURPOSE = "The agent reads it after a denial";

/**
 * @param {Hold} hold
 * @param {{
 *   onReply: (reply: Decided) => Promise<void>, onConflict: (error: unknown) => Promise<void>,
 * }} listeners
 */
export function decisionForm(hold, { onReply, onConflict }) {
  const note = noteFor(hold, NOTE_PURPOSE);
  const span = select(GRANTS, "1h");
  span.ariaLabel = "Length of the grant";
  const once = keyedButton("Approve once", "A", "primary");
  const grant = keyedButton("Grant for", "G", "");
  const deny = keyedButton("Deny", "D", "danger");
  const covers = h("p", { class: "covers", id: "grant-covers" }, hold.grant_covers);
  grant.setAttribute("aria-describedby", covers.id);
  const isOwn = [hold.principal, hold.owner].includes(currentUser()?.principal ?? "");
  const arming = armingDelay([once, grant, deny]);
  /** A note goes with an approval too, so a key denies from it only after `D` has led there. */
  let isDenying = false;

  /**
   * @param {"approve" | "deny"} action
   * @param {string} [grantFor]
   */
  function decide(action, grantFor) {
    if ((action === "approve" && isOwn) || !arming.pass()) return;
    const decision = { note: note.value, grant: grantFor };
    attempt(element, () =>
      send("POST", route`approvals/${hold.id}/${action}`, decision).then(onReply, (error) => {
        if (!isConflict(error)) throw error;
        return onConflict(error);
      }),
    );
  }

  /** The key works from anywhere on the page, so it first brings what it grants into view. */
  function grantByKey() {
    const { top, bottom } = covers.getBoundingClientRect();
    if (top >= 0 && Math.floor(bottom) <= innerHeight) return decide("approve", span.value);
    covers.scrollIntoView({ block: "center" });
    arming.restart();
  }

  /** @param {boolean} denying */
  function setDenying(denying) {
    isDenying = denying;
    note.placeholder = denying ? "Say why, then press Ctrl+Enter to deny." : NOTE_PURPOSE;
  }

  const element = h(
    "div",
    "decision stack",
    !isOwn && h("div", "part", h("h3", {}, "What a grant would cover"), covers),
    field("Note", note),
    refusalSlot(),
    h(
      "div",
      "choices",
      isOwn
        ? h("p", "muted", "Someone else must approve a call of your own.")
        : [once, h("div", "joined", grant, span)],
      deny,
    ),
  );
  once.addEventListener("click", () => decide("approve"));
  grant.addEventListener("click", () => decide("approve", span.value));
  deny.addEventListener("click", () => decide("deny"));
  note.addEventListener("blur", () => setDenying(false));
  note.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && isDenying && (event.ctrlKey || event.metaKey)) decide("deny");
  });

  return {
    element,
    isBeingTypedIn: () => document.activeElement === note,
    /** Another call is about to take this one's place. */
    retire() {
      element.inert = true;
    },
    /** @param {KeyboardEvent} event */
    onKey(event) {
      if (element.inert || event.repeat) return;
      const key = event.key.toLowerCase();
      if (key === "a") decide("approve");
      if (key === "g" && !isOwn) grantByKey();
      if (key === "d") {
        event.preventDefault();
        note.focus();
        setDenying(true);
      }
    },
  };
}

/**
 * @param {string} text
 * @param {string} key
 * @param {string} style
 */
function keyedButton(text, key, style) {
  return h(
    "button",
    { type: "button", class: `button ${style}`, "aria-keyshortcuts": key },
    text,
    h("kbd", { "aria-hidden": "true" }, key),
  );
}
