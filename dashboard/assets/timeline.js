// Dragging across the timeline opens the events of that range.

import { on } from "./page.js";

/** In pixels. Anything shorter is a click. */
const SHORTEST_DRAG = 4;

on("pointerdown", ".chart", (chart, down) => {
  const selection = chart.querySelector(".selection");
  const onLink = down.target instanceof Element && down.target.closest("a");
  if (!selection || onLink || down.button !== 0) return;
  const box = chart.getBoundingClientRect();
  const part = chart.closest("[data-live]");
  const dragging = new AbortController();

  /**
   * The range from where the drag began, as fractions of the chart.
   * @param {PointerEvent} now
   */
  const range = (now) => {
    const ends = [down, now].map(({ clientX }) => (clientX - box.left) / box.width);
    return { from: Math.max(0, Math.min(...ends)), to: Math.min(1, Math.max(...ends)) };
  };
  /** @param {PointerEvent} now */
  const draw = (now) => {
    const { from, to } = range(now);
    selection.setAttribute("x", `${from * 100}%`);
    selection.setAttribute("width", `${(to - from) * 100}%`);
  };
  /** @param {PointerEvent} now */
  const end = (now) => {
    dragging.abort();
    part?.removeAttribute("data-held");
    if (now.type === "pointercancel" || Math.abs(now.clientX - down.clientX) < SHORTEST_DRAG)
      return;
    /** @param {number} fraction */
    const time = (fraction) => Number(chart.dataset.start) + fraction * Number(chart.dataset.span);
    const { from, to } = range(now);
    const url = new URL(chart.dataset.url ?? "", location.href);
    url.searchParams.set("since", new Date(time(from)).toISOString());
    url.searchParams.set("until", new Date(time(to) + 1).toISOString());
    location.assign(url);
  };

  part?.setAttribute("data-held", "");
  chart.setPointerCapture(down.pointerId);
  chart.addEventListener("pointermove", draw, { signal: dragging.signal });
  chart.addEventListener("pointerup", end, { signal: dragging.signal });
  chart.addEventListener("pointercancel", end, { signal: dragging.signal });
});
