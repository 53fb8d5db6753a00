// The filters above a list. They always say what the list shows, or else look as if they don't.

import { all, fields, on } from "./page.js";

const STEPS = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Home", "End"];

/** Whether a key is changing a drop-down list that isn't open. */
let isStepping = false;

on("submit", "form.filters", (form, event) => {
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  // Only one who uses the keys here wants them here afterwards.
  const field = form.querySelector("select:focus-visible");
  if (field) sessionStorage.setItem("focus", field.getAttribute("name") ?? "");
  // Empty filters stay out of the URL.
  const query = new URLSearchParams([...fields(form)].filter(([, value]) => value));
  location.assign(location.pathname + (query.size ? `?${query}` : ""));
});

on("keydown", ".filters select", (select, event) => {
  const form = select.closest("form");
  if (event.key === "Enter" && form?.hasAttribute("data-changed")) {
    event.preventDefault();
    form.requestSubmit();
  }
  isStepping = STEPS.includes(event.key) || event.key.trim().length === 1;
  setTimeout(() => {
    isStepping = false;
  });
});

on("change", ".filters select", (select) => {
  if (isStepping) select.closest("form")?.setAttribute("data-changed", "");
  else select.closest("form")?.requestSubmit();
});

// After Back, the browser has the rows of then, and the fields as they were left.
window.addEventListener("pageshow", ({ persisted }) => {
  for (const form of persisted ? all("form.filters") : []) {
    if (form instanceof HTMLFormElement) form.reset();
    form.removeAttribute("data-changed");
  }
  const name = sessionStorage.getItem("focus");
  sessionStorage.removeItem("focus");
  all(".filters select")
    .find((it) => it.getAttribute("name") === name)
    ?.focus();
});
