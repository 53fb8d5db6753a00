// Keyboard shortcuts. `?` lists them.

import { all } from "./page.js";

/** @param {1 | -1} step */
function moveFocus(step) {
  const rows = all(".row");
  const current = rows.findIndex((row) => row.matches(":focus"));
  rows[Math.max(0, current + step)]?.focus();
}

/** @param {number} index */
const openTab = (index) => () => all(".tabs a")[index]?.click();

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  "/": () => all(".filters input")[0]?.focus(),
  "?": () => document.getElementById("keys")?.togglePopover(),
  0: () => location.assign("/"),
  1: openTab(0),
  2: openTab(1),
  3: openTab(2),
  4: openTab(3),
  5: openTab(4),
  6: openTab(5),
};

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  const isTyping = target instanceof HTMLElement && target.matches("input, select, textarea");
  if (key === "Escape") {
    document.querySelector(".menu")?.removeAttribute("open");
    if (isTyping) target.blur();
  }
  const shortcut = SHORTCUTS[key];
  if (!shortcut || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  shortcut();
});
