import "./editor.js";
import "./events.js";
import "./filters.js";
import "./keys.js";
import "./live.js";
import "./questions.js";
import "./timeline.js";
import "./trees.js";
import { all, fields, on, post } from "./page.js";

on("click", "button[data-confirm]", (button, event) => {
  if (!confirm(button.dataset.confirm)) event.preventDefault();
});

on("submit", "form[data-answer]", (form, event) => {
  const place = document.getElementById(form.dataset.answer ?? "");
  if (!(form instanceof HTMLFormElement && place)) return;
  event.preventDefault();
  place.scrollIntoView({ block: "nearest" });
  // `form.action` would be the button of that name.
  post(form.getAttribute("action") ?? "", fields(form, event.submitter), place);
});

on("click", ".list tbody tr", (row, { target }) => {
  const onLink = target instanceof Element && target.closest("a");
  if (!onLink && getSelection()?.isCollapsed) all("a", row)[0]?.click();
});

on("click", "body", (_, { target }) => {
  if (target instanceof Element && !target.closest(".menu summary")) {
    document.querySelector(".menu")?.removeAttribute("open");
  }
});
