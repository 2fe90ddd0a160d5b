// Makes a change that someone else may have got to first, and tells the person how it went.

/** @import { Child } from "../lib/dom.js" */
/** @import { Reload } from "../lib/types.js" */
import { explain, isConflict } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { armedButton } from "./arming.js";
import { notice } from "./blocks.js";
import { openDialog } from "./dialog.js";
import { toast, toasts } from "./toast.js";

/**
 * Redraws the page either way: after a conflict, under the gateway's reason.
 * @template T
 * @param {Promise<T>} request
 * @param {{ done: (reply: T) => string, refused: string }} words
 * @param {Reload} reload
 */
export async function applyChange(request, { done, refused }, reload) {
  try {
    toast(done(await request));
  } catch (error) {
    return showConflict(error, refused, reload);
  }
  await reload();
}

/**
 * Any other error is thrown on.
 * @param {unknown} error
 * @param {string} title
 * @param {Reload} reload
 */
export function showConflict(error, title, reload) {
  if (!isConflict(error)) throw error;
  // An earlier success must not stand above this refusal.
  fill(toasts);
  return reload(notice("danger", title, explain(error)));
}

/**
 * For a dialog, which stays open with the refusal while the page behind it catches up.
 * @template T
 * @param {Promise<T>} request
 * @param {Reload} reload
 */
export async function reloadingOnConflict(request, reload) {
  try {
    return await request;
  } catch (error) {
    if (isConflict(error)) await reload();
    throw error;
  }
}

/**
 * @template T
 * @typedef {object} Subject What a dialog changes.
 * @property {T} seen As the page showed it.
 * @property {() => Promise<T>} read
 * @property {(latest: T) => Child} describe
 * @property {(latest: T) => boolean} [stillApplies] Whether the change can be made to that version.
 * @property {(latest: T) => void} [onGoOn]
 */

/**
 * A dialog in which a change is typed. After a conflict it keeps the text and shows the subject as
 * it is now, and it names the newer version only once the person has chosen to go on from it.
 * @template {{ version: string }} T
 * @param {string} title
 * @param {Child} body
 * @param {Subject<T>} subject
 * @param {{ text: string, style?: string, run: (version: string) => Promise<string> }} action
 *   `run` gives the words for what was done.
 * @param {Reload} reload
 */
export function openChangeDialog(title, body, subject, action, reload) {
  let { version } = subject.seen;
  const current = h("div", "current stack");

  /** @param {T} latest */
  function show(latest) {
    const goOn = () => {
      version = latest.version;
      subject.onGoOn?.(latest);
      offer.remove();
      const form = current.closest("form");
      form?.querySelector(".refusal")?.replaceChildren();
      (form?.querySelector("textarea") ?? form?.querySelector("input"))?.focus();
    };
    const offer = h("div", "row", armedButton("Go on from this version", goOn));
    const stillApplies = subject.stillApplies?.(latest) ?? true;
    fill(
      current,
      h("h3", {}, "As it is now"),
      subject.describe(latest),
      stillApplies
        ? offer
        : h(
            "p",
            "hint",
            "Your change does not fit this version. Cancel, and start again from the page.",
          ),
    );
  }

  async function run() {
    try {
      toast(await reloadingOnConflict(action.run(version), reload));
    } catch (error) {
      const latest = isConflict(error) && (await subject.read().catch(() => null));
      if (latest && latest.version !== version) show(latest);
      throw error;
    }
    await reload();
  }

  openDialog(title, [body, current], { ...action, run });
}
