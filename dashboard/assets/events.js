// The events page: finishing a long search, and the live tail.

import { all, get, parse } from "./page.js";

const PAGE = 100;
const MOST_LIVE_ROWS = 500;

/**
 * The server searches for a moment at a time, so this asks again until the page is full.
 * @param {HTMLElement} rows
 */
async function searchOn(rows) {
  const waysBack = all("#pager .quiet");
  while (rows.childElementCount < PAGE) {
    const next = document.querySelector("#pager [data-unfinished]")?.getAttribute("href");
    const markup = next && (await get(next));
    if (!markup) return;
    const page = parse(markup);
    for (const link of all("#pager .quiet", page)) link.remove();
    page.getElementById("pager")?.prepend(...waysBack);
    rows.append(...all("#rows > tr", page));
    document.getElementById("pager")?.replaceWith(page.getElementById("pager") ?? "");
  }
}

/**
 * Drops the oldest rows, and has the next page start with them.
 * @param {HTMLElement} rows
 */
function trim(rows) {
  const dropped = all("tr", rows).slice(MOST_LIVE_ROWS);
  const last = all("tr[id]", rows).findLast((row) => !dropped.includes(row));
  if (!last || dropped.length === 0) return;
  for (const row of dropped) row.remove();
  const url = new URL(location.href);
  url.searchParams.set("before", last.id.replace("event-", ""));
  const link = document.createElement("a");
  Object.assign(link, { className: "button", href: url.href, textContent: "Next page" });
  document.getElementById("pager")?.replaceChildren(link);
}

/**
 * @param {HTMLElement} rows
 * @param {URL} url
 * @param {HTMLElement} state
 * @param {HTMLElement} hold
 */
function follow(rows, url, state, hold) {
  /** @type {EventSource | undefined} */
  let source;
  let held = false;
  let ended = false;

  // A hidden tab lets go too, as a browser has only six connections to each server.
  const update = () => {
    source?.close();
    hold.hidden = ended;
    hold.setAttribute("aria-pressed", String(held));
    if (ended || held || document.hidden) {
      state.textContent = ended ? "The run has ended." : "Held. Nothing will be missed.";
      return;
    }
    source = new EventSource(url);
    source.addEventListener("open", () => {
      state.textContent = "Live: new events appear at the top.";
    });
    source.addEventListener("error", () => {
      const gaveUp = source?.readyState === EventSource.CLOSED;
      state.textContent = gaveUp ? "Disconnected. Reload the page." : "Reconnecting…";
    });
    source.addEventListener("message", ({ data, lastEventId }) => {
      url.searchParams.set("after", lastEventId);
      document.querySelector("#pager > .muted:only-child")?.remove();
      rows.prepend(parse(data));
      trim(rows);
    });
    source.addEventListener("end", () => {
      ended = true;
      update();
    });
  };
  hold.addEventListener("click", () => {
    held = !held;
    update();
  });
  document.addEventListener("visibilitychange", update);
  update();
}

const [rows, state, hold] = ["rows", "tail-state", "hold"].map((id) => document.getElementById(id));
const tail = state?.parentElement?.dataset.url;
if (rows) searchOn(rows);
if (rows && tail && state && hold) follow(rows, new URL(tail, location.href), state, hold);
