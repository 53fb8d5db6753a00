// The policy editor: line numbers, and errors at their line while you type.

import { fields, on, post } from "./page.js";

/** Milliseconds without typing before the text is checked. */
const PAUSE = 600;

/**
 * Puts the caret at a line and column, counted from 1, and selects `length` characters.
 * @param {HTMLTextAreaElement} text
 * @param {DOMStringMap} place
 */
function goTo(text, { line = "1", column = "1", length = "0" }) {
  const lines = text.value.split("\n");
  const above = lines.slice(0, Number(line) - 1);
  const start = above.reduce((sum, it) => sum + it.length + 1, Number(column) - 1);
  text.focus({ preventScroll: true });
  text.setSelectionRange(start, start + Number(length));
  text.scrollTop = (above.length - 2) * Number.parseFloat(getComputedStyle(text).lineHeight);
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLTextAreaElement} text
 * @param {HTMLElement} gutter
 * @param {HTMLElement} outcome
 */
function edit(form, text, gutter, outcome) {
  let timer = 0;
  const number = () => {
    const count = text.value.split("\n").length;
    for (let shown = gutter.childElementCount; shown < count; shown += 1) {
      gutter.appendChild(document.createElement("div")).textContent = String(shown + 1);
    }
    for (const extra of [...gutter.children].slice(count)) extra.remove();
  };
  // Edits last as long as the tab, for each run and each version of its policy.
  const key = `draft ${form.dataset.check} ${new URLSearchParams(location.search).get("version")}`;
  const revert = document.getElementById("revert");
  const keep = () => {
    const isEdited = text.value !== text.defaultValue;
    revert?.toggleAttribute("hidden", !isEdited);
    if (isEdited) sessionStorage.setItem(key, text.value);
    else sessionStorage.removeItem(key);
  };
  text.value = sessionStorage.getItem(key) ?? text.value;
  keep();
  revert?.addEventListener("click", () => {
    text.value = text.defaultValue;
    text.dispatchEvent(new Event("input"));
  });
  text.addEventListener("input", () => {
    number();
    keep();
    clearTimeout(timer);
    timer = setTimeout(() => post(form.dataset.check ?? "", fields(form), outcome), PAUSE);
  });
  text.addEventListener("scroll", () => gutter.scrollTo(0, text.scrollTop));
  text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  });
  form.addEventListener("submit", () => clearTimeout(timer));
  outcome.addEventListener("answer", () => {
    gutter.querySelector(".fault")?.classList.remove("fault");
    const line = document.getElementById("fault")?.dataset.line;
    gutter.children[Number(line) - 1]?.classList.add("fault");
  });
  on("click", "#fault", (button) => goTo(text, button.dataset));
  number();
  if (text.dataset.line !== "1") goTo(text, text.dataset);
}

const [text, gutter, outcome] = ["policy", "gutter", "outcome"].map((id) =>
  document.getElementById(id),
);
if (text instanceof HTMLTextAreaElement && text.form && gutter && outcome) {
  edit(text.form, text, gutter, outcome);
}
