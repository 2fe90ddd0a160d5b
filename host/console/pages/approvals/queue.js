// The waiting calls, and the one under review. The choice follows a call's id and never its
// position, so a change in the list cannot put another call under the reviewer's hand.

/** @import { Child } from "../../lib/dom.js" */
/** @import { Decided, Hold } from "../../lib/types.js" */
import { address, replaceAddress } from "../../lib/address.js";
import { explain, get, getAll, route } from "../../lib/api.js";
import { fill, h, refill } from "../../lib/dom.js";
import { poll } from "../../lib/poll.js";
import { card, code, empty, link, muted, notice } from "../../ui/blocks.js";
import { relativeTime } from "../../ui/time.js";
import { toast } from "../../ui/toast.js";
import { decisionForm } from "./decision.js";
import { holdView } from "./hold.js";
import { forgetNote, unsentNote } from "./notes.js";
import { decisionWords, earlierDecisionNotice } from "./outcome.js";

const INTERVAL_MS = 1500;

export class Queue {
  /** @type {Hold[]} Oldest first, so that a new call moves no other. */
  #waiting = [];
  /** @type {Hold | null} */
  #shown = null;
  /** The call that is shown, or on its way. */
  #chosenId = "";
  /** @type {ReturnType<typeof decisionForm> | null} */
  #decision = null;
  /** @type {Set<string>} A list that was asked for before a decision may arrive after it. */
  #decidedIds = new Set();
  /** @type {Map<string, Child>} Why a decision on a call changed nothing. */
  #news = new Map();
  #listedIds = "";
  #list = h("div", "queue stack");
  #detail = h("div", "stack");
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** @param {string} id The call to start with, if not the oldest. */
  async open(id) {
    await this.#loadWaiting();
    await this.#choose(id || this.#waiting[0]?.id);
    poll(this.#signal, INTERVAL_MS, () => this.#refresh());
    addEventListener("keydown", (event) => this.#onKey(event), { signal: this.#signal });
    return h("div", "holds", this.#list, this.#detail);
  }

  async #loadWaiting() {
    /** @type {Hold[]} */
    const newestFirst = await getAll("approvals", { state: "pending" });
    this.#waiting = newestFirst.reverse().filter(({ id }) => !this.#decidedIds.has(id));
  }

  async #refresh() {
    await this.#loadWaiting();
    this.#drawList();
    const shown = this.#shown;
    if (!this.#chosenId && this.#waiting[0]) return this.#choose(this.#waiting[0].id);
    const wasSettledElsewhere =
      shown?.state === "pending" && !this.#waiting.some(({ id }) => id === shown.id);
    if (wasSettledElsewhere && shown.id === this.#chosenId) await this.#choose(shown.id);
  }

  /** @param {string} [id] */
  async #choose(id = "") {
    this.#chosenId = id;
    if (id !== this.#shown?.id) this.#decision?.retire();
    // A list leaves out large arguments, so the call is always read by itself.
    const reading = id ? get(route`approvals/${id}`) : Promise.resolve(null);
    /** @type {Hold | null} */
    const hold = await reading.catch((error) => {
      if (id === this.#chosenId) this.#chosenId = this.#shown?.id ?? "";
      if (this.#decision?.element.inert) this.#show(this.#shown);
      throw error;
    });
    if (id !== this.#chosenId || this.#signal.aborted) return;
    replaceAddress(address("approvals", id));
    this.#show(hold);
  }

  /** @param {Hold | null} hold */
  #show(hold) {
    const wasTyping = this.#decision?.isBeingTypedIn() ?? false;
    this.#shown = hold;
    this.#decision =
      hold?.state === "pending"
        ? decisionForm(hold, {
            onReply: (reply) => this.#onReply(reply),
            onConflict: (error) => this.#onConflict(hold, error),
          })
        : null;
    const unsent = hold && !this.#decision ? unsentNote(hold, wasTyping) : null;
    fill(
      this.#detail,
      hold
        ? [this.#news.get(hold.id), holdView(hold, (this.#decision ?? unsent)?.element)]
        : nothingWaiting(),
    );
    // Or the rest of the note would be taken for keys that choose and approve other calls.
    if (wasTyping) unsent?.note.focus({ preventScroll: true });
    this.#drawList();
    if (this.#detail.getBoundingClientRect().top < 0) scrollTo(0, 0);
  }

  /** @param {Decided} reply */
  async #onReply(reply) {
    if (reply.already_decided) {
      this.#news.set(reply.id, earlierDecisionNotice(reply));
      return this.#stayOn(reply.id);
    }
    forgetNote(reply);
    toast(decisionWords(reply));
    await this.#advance(reply);
  }

  /**
   * @param {Hold} hold
   * @param {unknown} error
   */
  #onConflict(hold, error) {
    this.#news.set(hold.id, notice("danger", "Your decision was not recorded", explain(error)));
    return this.#stayOn(hold.id);
  }

  /**
   * Shows a call as it is now. Its reviewer must hear what happened, even after moving on.
   * @param {string} id
   */
  async #stayOn(id) {
    if (this.#signal.aborted)
      return toast("Your decision on a held call changed nothing.", "danger");
    await this.#choose(id);
  }

  /** @param {Hold} decided */
  async #advance(decided) {
    this.#decidedIds.add(decided.id);
    await this.#loadWaiting();
    if (this.#chosenId === decided.id) await this.#choose(this.#waiting[0]?.id);
  }

  /** @param {string} id */
  #goTo(id) {
    this.#choose(id).catch((error) => toast(explain(error), "danger"));
  }

  #drawList() {
    const ids = [this.#shown?.id, ...this.#waiting.map(({ id }) => id)].join();
    if (ids === this.#listedIds) return;
    this.#listedIds = ids;
    const rows = this.#waiting.map((hold) => {
      const row = link(
        [code(hold.tool), muted([hold.principal, " · ", relativeTime(hold.created_at)])],
        "approvals",
        hold.id,
      );
      row.ariaCurrent = hold.id === this.#shown?.id ? "true" : null;
      return h("li", {}, row);
    });
    const keys = h("p", "hint keys", h("kbd", {}, "J"), " next ", h("kbd", {}, "K"), " previous");
    refill(
      this.#list,
      rows.length > 0 && [card(`${rows.length} waiting`, h("ul", {}, rows)), keys],
    );
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    if (key !== "j" && key !== "k") return this.#decision?.onKey(event);
    const position = this.#waiting.findIndex(({ id }) => id === this.#chosenId);
    const neighbour = this.#waiting[Math.max(0, position + (key === "j" ? 1 : -1))];
    if (neighbour && neighbour.id !== this.#chosenId) this.#goTo(neighbour.id);
  }
}

function nothingWaiting() {
  return h(
    "div",
    "card",
    empty(
      "No call is waiting",
      "A call appears here as soon as it is held. To hold a tool's calls, give it a ",
      code("pending_approval"),
      " rule under ",
      link("Tools", "tools"),
      ".",
    ),
  );
}
