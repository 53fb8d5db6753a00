// Fetches the branches of the process and file trees as they are opened.

import { all, get, on, parse } from "./page.js";

on("click", ".tree summary", async (summary, { target }) => {
  const branch = summary.closest("details");
  if (!branch || (target instanceof Element && target.closest("a"))) return;
  branch.dataset.handled = "";
  if (branch.open || branch.querySelector("ul")) return;
  const list = branch.appendChild(document.createElement("ul"));
  list.dataset.fetched = "";
  const markup = await get(branch.dataset.url ?? "");
  if (markup === null) list.remove();
  else list.append(parse(markup));
});

on("click", ".tree .more", async (button) => {
  const markup = await get(button.dataset.url ?? "");
  if (markup === null) return;
  const branch = button.closest("details");
  if (branch) branch.dataset.handled = "";
  // The top of a tree has no branch to carry it into the next version of the page.
  else button.closest("[data-live]")?.setAttribute("data-held", "");
  button.closest("ul")?.setAttribute("data-fetched", "");
  const lines = parse(markup);
  const [first] = all("a", lines);
  button.closest("li")?.replaceWith(lines);
  first?.focus({ preventScroll: true });
});
