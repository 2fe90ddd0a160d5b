// A press that was meant for one thing must not decide another that has just taken its place.

/** @import { Visit } from "../lib/types.js" */
import { button } from "./actions.js";

const ARMING_MS = 1000;

/**
 * Keeps buttons from acting until they have been left alone for a moment. A press that comes too
 * early starts the wait again, so hammering a key decides nothing.
 * @param {HTMLElement[]} buttons
 */
export function armingDelay(buttons) {
  let isArmed = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  /** @param {boolean} armed */
  const set = (armed) => {
    isArmed = armed;
    for (const button of buttons) button.ariaDisabled = armed ? null : "true";
  };
  const restart = () => {
    clearTimeout(timer);
    set(false);
    timer = setTimeout(() => set(true), ARMING_MS);
  };
  restart();
  return {
    restart,
    pass() {
      if (!isArmed) restart();
      return isArmed;
    },
  };
}

/**
 * A button that waits a moment before it acts.
 * @param {string} text
 * @param {() => unknown} work
 * @param {string} [style]
 */
export function armedButton(text, work, style) {
  const element = button(text, () => arming.pass() && work(), style);
  /** @type {ReturnType<typeof armingDelay>} */
  const arming = armingDelay([element]);
  return element;
}

/**
 * A button that decides with no confirmation. It waits on a page that was redrawn under the pointer.
 * @param {string} text
 * @param {() => unknown} work
 * @param {Visit} visit
 * @param {string} [style]
 */
export function decisionButton(text, work, { isRedrawn }, style) {
  return (isRedrawn ? armedButton : button)(text, work, style);
}
