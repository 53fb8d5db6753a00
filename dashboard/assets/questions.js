// Shows one question at a time. Fetching them is what makes the person present.
//
// A question stays as it is until it closes, and takes an answer only once it has stood in sight
// for a moment with nothing pressed. So a key or a click that was meant for something else misses.

import { all, get, on, parse } from "./page.js";

const SETTLING = 700;
/** How long the outcome of the last question stays. */
const LINGERING = 4000;

/**
 * @param {HTMLElement} panel
 * @param {HTMLElement} place
 * @param {HTMLElement} answered
 * @param {HTMLElement} toggle
 */
function ask(panel, place, answered, toggle) {
  let settling = 0;
  let answeredAt = Number.NEGATIVE_INFINITY;
  let isFetching = false;
  const choices = () => place.querySelector("fieldset");

  const settle = () => {
    clearTimeout(settling);
    choices()?.setAttribute("disabled", "");
    if (!document.hidden)
      settling = setTimeout(() => choices()?.removeAttribute("disabled"), SETTLING);
  };

  const refresh = async () => {
    if (isFetching) return;
    const isPresent = localStorage.getItem("away") === null;
    toggle.setAttribute("aria-pressed", String(isPresent));
    isFetching = true;
    const open = all(".question", parse((isPresent && (await get("/questions"))) || ""));
    isFetching = false;
    if (!open.some(({ id }) => id === place.firstElementChild?.id)) {
      place.replaceChildren(...open.slice(0, 1));
      if (open.length > 0) answered.replaceChildren();
      settle();
    }
    panel.hidden = open.length === 0 && performance.now() - answeredAt > LINGERING;
  };

  answered.addEventListener("answer", () => {
    answeredAt = performance.now();
    refresh();
  });
  toggle.addEventListener("click", () => {
    if (localStorage.getItem("away") === null) localStorage.setItem("away", "");
    else localStorage.removeItem("away");
    refresh();
  });
  document.addEventListener("visibilitychange", settle);
  window.addEventListener("focus", settle);
  on("pointerdown", "body", () => choices()?.disabled && settle());
  on("keydown", "body", (_, { target, key, repeat, ctrlKey, metaKey, altKey }) => {
    const isTyping = target instanceof HTMLElement && target.matches("input, select, textarea");
    if (isTyping || ctrlKey || metaKey || altKey) return;
    if (choices()?.disabled) return settle();
    if (!repeat)
      all("button", place)
        .find((it) => it.ariaKeyShortcuts === key)
        ?.click();
  });
  new Worker("/assets/tick.js").addEventListener("message", refresh);
  refresh();
}

const [panel, place, answered, toggle] = ["asking", "question", "answered", "present"].map((id) =>
  document.getElementById(id),
);
if (panel && place && answered && toggle) ask(panel, place, answered, toggle);
