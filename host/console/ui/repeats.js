// A double-click, or a key that is held down, presses once. Whatever lies under the pointer or has
// the focus by the second press is not what the person chose.

export function ignoreRepeatedPresses() {
  addEventListener(
    "click",
    (event) => {
      if (event.detail > 1 && isWithin(event, "button")) swallow(event);
    },
    { capture: true },
  );
  addEventListener(
    "keydown",
    (event) => {
      if (event.repeat && event.key === "Enter" && !isWithin(event, "textarea")) swallow(event);
    },
    { capture: true },
  );
}

/**
 * @param {Event} event
 * @param {string} selector
 */
function isWithin({ target }, selector) {
  return target instanceof Element && target.closest(selector) !== null;
}

/** @param {Event} event */
function swallow(event) {
  event.preventDefault();
  event.stopPropagation();
}
