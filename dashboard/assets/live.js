// While a page is changing, fetches it again and swaps in the parts marked `data-live`.

import { all, get } from "./page.js";

const INTERVAL = 1000;

/** Each part's markup as the server last sent it. */
const sent = new Map(all("[data-live]").map((part) => [part.id, part.innerHTML]));

/**
 * What tells an element from its neighbours in the next version of the page.
 * @param {Element} element
 */
function identity(element) {
  const url =
    element.getAttribute("href") ?? element.closest("[data-url]")?.getAttribute("data-url");
  return `${element.tagName} ${element.id} ${url}`;
}

/**
 * Keeps the reader's place: the focus, the scrolling, and the branches they opened or closed.
 * @param {HTMLElement} part
 * @param {HTMLElement} fresh
 */
function swap(part, fresh) {
  const active = document.activeElement;
  const focused = active && part.contains(active) ? identity(active) : null;
  const scrolled = part.querySelector(".tree")?.scrollTop ?? 0;
  const handled = new Map(all("details[data-handled]", part).map((it) => [identity(it), it]));
  for (const branch of all("details", fresh)) {
    const kept = handled.get(identity(branch));
    if (!(kept && fresh.contains(branch))) continue;
    branch.dataset.handled = "";
    branch.toggleAttribute("open", kept.hasAttribute("open"));
    // What was fetched on request isn't in the fresh page.
    const [fetched] = all(":scope > ul[data-fetched]", kept);
    if (!fetched) continue;
    branch.querySelector("ul")?.remove();
    branch.append(fetched);
  }
  part.replaceChildren(...fresh.childNodes);
  part.querySelector(".tree")?.scrollTo(0, scrolled);
  const again = all("a, button, summary", part).find((it) => identity(it) === focused);
  again?.focus({ preventScroll: true });
}

/** @param {HTMLElement} part */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && selection.containsNode(part, true);
  return isSelected || part.matches(":active, [data-held]");
}

async function refresh() {
  const began = performance.now();
  const text = document.hidden ? null : await get(location.href);
  let changing = true;
  if (text !== null) {
    const page = new DOMParser().parseFromString(text, "text/html");
    // A run's first page becomes its story once it has one.
    if (page.getElementById("story") && !document.getElementById("story")) return location.reload();
    changing = page.body.hasAttribute("data-changing");
    for (const fresh of all("[data-live]", page)) {
      const part = document.getElementById(fresh.id);
      if (!part || sent.get(part.id) === fresh.innerHTML) continue;
      if (isInUse(part)) {
        changing = true;
        continue;
      }
      sent.set(part.id, fresh.innerHTML);
      swap(part, fresh);
    }
  }
  // A page that is slow to make is asked for less often.
  if (changing) setTimeout(refresh, Math.max(INTERVAL, 5 * (performance.now() - began)));
}

if (document.body.hasAttribute("data-changing")) setTimeout(refresh, INTERVAL / 2);
