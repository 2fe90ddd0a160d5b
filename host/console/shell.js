// The frame around every page: navigation, the counts of waiting decisions, and who is signed in.

/** @import { Child } from "./lib/dom.js" */
/** @import { Route, Status, User, Visit } from "./lib/types.js" */
import { address, currentRoute } from "./lib/address.js";
import { explain, get, onChange } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { label } from "./lib/format.js";
import { poll } from "./lib/poll.js";
import { may, signOut } from "./lib/session.js";
import { SECTIONS } from "./sections.js";
import { button } from "./ui/actions.js";
import { brand, empty, notice, pageHeader } from "./ui/blocks.js";
import { toasts } from "./ui/toast.js";

const STATUS_INTERVAL_MS = 5000;

export class Shell {
  #closed = new AbortController();
  #page = new AbortController();
  /** @type {Map<string, unknown>} What the page keeps while it is redrawn. Each stay has a new one. */
  #kept = new Map();
  #main = h("main", { tabindex: "-1" });
  #outage = h("div", "outage");
  #links = SECTIONS.map((section) => {
    const count = h("span", "count");
    return { section, count, link: h("a", { href: address(section.path) }, section.title, count) };
  });

  /**
   * @param {User} user
   * @param {() => void} onSignedOut
   */
  constructor(user, onSignedOut) {
    const links = this.#links.map(({ section, link }) => [
      section.group && h("span", "group", section.group),
      may(section.role) && link,
    ]);
    const account = h(
      "div",
      "account",
      h("div", "who", h("strong", {}, user.principal), h("span", "muted", label(user.role))),
      button("Sign out", () => signOut().then(() => onSignedOut()), "quiet"),
    );
    fill(
      document.body,
      h(
        "div",
        "shell",
        h(
          "header",
          "sidebar",
          button("Skip to content", () => this.#main.focus(), "skip"),
          brand(),
          h("nav", { "aria-label": "Sections" }, links),
          account,
        ),
        h("div", "content", this.#outage, this.#main),
      ),
      toasts,
    );
    const refresh = () => this.#refreshStatus();
    poll(this.#closed.signal, STATUS_INTERVAL_MS, refresh);
    onChange(refresh, this.#closed.signal);
  }

  close() {
    this.#closed.abort();
    this.#page.abort();
  }

  /**
   * @param {Route} route
   * @param {{ isRedrawn?: boolean, news?: Child }} [options] A page that is redrawn keeps its scroll
   *   position, unless there is news to read at its top.
   */
  async show(route, { isRedrawn = false, news } = {}) {
    if (!isRedrawn) this.#kept = new Map();
    this.#page.abort();
    this.#page = new AbortController();
    const { signal } = this.#page;
    this.#markCurrent(route);
    this.#refreshStatus();
    // The old page stays in view while the new one loads, but its buttons must not act.
    this.#main.inert = true;
    const content = await this.#load(this.#visit(route, signal, isRedrawn));
    if (signal.aborted) return;
    fill(this.#main, content);
    if (news) this.#main.firstElementChild?.after(h("div", "stack", news));
    this.#main.inert = false;
    document.title = `${this.#main.querySelector("h1")?.textContent} · Callgate`;
    if (!isRedrawn || news) scrollTo(0, 0);
    this.#main.focus({ preventScroll: true });
  }

  /**
   * @param {Route} route
   * @param {AbortSignal} signal
   * @param {boolean} isRedrawn
   * @returns {Visit}
   */
  #visit(route, signal, isRedrawn) {
    const kept = this.#kept;
    return {
      ...route,
      signal,
      isRedrawn,
      // It goes on working after a redrawing, which a dialog can outlast.
      reload: async (news) => {
        if (kept !== this.#kept || this.#closed.signal.aborted) return;
        await this.show(currentRoute(), { isRedrawn: true, news });
      },
      keep(name, make) {
        if (!kept.has(name)) kept.set(name, make());
        return /** @type {ReturnType<typeof make>} */ (kept.get(name));
      },
    };
  }

  /**
   * @param {Visit} visit
   * @returns {Promise<Child>}
   */
  async #load(visit) {
    const section = SECTIONS.find(({ path }) => path === visit.section);
    const page = visit.id ? section?.item : section?.list;
    if (!section || !page) {
      return [
        pageHeader("No such page"),
        empty("This address leads nowhere", "Choose a section from the menu."),
      ];
    }
    if (!may(section.role)) {
      const advice = `This page needs the ${label(section.role)} role. An Admin can give you a key that has it.`;
      return [pageHeader(section.title), empty("Not open to your role", advice)];
    }
    try {
      return await page(visit);
    } catch (error) {
      const retry = button("Try again", () => visit.reload());
      return [
        pageHeader(section.title),
        notice("danger", "This page could not be loaded", explain(error), retry),
      ];
    }
  }

  /** @param {Route} route */
  #markCurrent(route) {
    for (const { section, link } of this.#links) {
      link.ariaCurrent = section.path === route.section ? "page" : null;
      if (link.ariaCurrent) link.scrollIntoView({ block: "nearest", inline: "center" });
    }
  }

  async #refreshStatus() {
    try {
      /** @type {Status} */
      const status = await get("status");
      for (const { section, count } of this.#links) fill(count, section.waiting?.(status) || null);
      fill(this.#outage);
    } catch (error) {
      if (this.#outage.hasChildNodes()) return;
      fill(this.#outage, notice("danger", "What you see may be out of date", explain(error)));
    }
  }
}
