// What the other scripts share. They add only markup that the server rendered.

/**
 * Handles an event on whatever matches `selector`, now or later.
 * @template {keyof DocumentEventMap} Name
 * @param {Name} name
 * @param {string} selector
 * @param {(element: HTMLElement, event: DocumentEventMap[Name]) => void} handle
 */
export function on(name, selector, handle) {
  /** @param {DocumentEventMap[Name]} event */
  const listener = (event) => {
    const element = event.target instanceof Element && event.target.closest(selector);
    if (element) handle(/** @type {HTMLElement} */ (element), event);
  };
  // Capturing also catches events that don't bubble.
  document.addEventListener(name, listener, true);
}

/**
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {HTMLElement[]}
 */
export function all(selector, within = document) {
  return [.../** @type {NodeListOf<HTMLElement>} */ (within.querySelectorAll(selector))];
}

/** @param {string} markup */
export function parse(markup) {
  const template = document.createElement("template");
  template.innerHTML = markup;
  return template.content;
}

/**
 * The text at `url`, or null if the server is gone or refuses. The top bar then says so.
 * @param {string} url
 */
export async function get(url) {
  const text = await fetch(url)
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  document.getElementById("offline")?.toggleAttribute("hidden", text !== null);
  return text;
}

/**
 * A form's fields, with that of the button that sent it.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
export function fields(form, button = null) {
  const entries = [...new FormData(form, button)];
  return new URLSearchParams(entries.map(([name, value]) => [name, String(value)]));
}

/** @type {WeakMap<Element, URLSearchParams>} */
const latest = new WeakMap();

/**
 * Posts `body`, and shows the answer in `place` unless a later request has taken that over.
 * @param {string} url
 * @param {URLSearchParams} body
 * @param {HTMLElement} place
 */
export async function post(url, body, place) {
  latest.set(place, body);
  place.setAttribute("aria-busy", "true");
  const text = await fetch(url, { method: "POST", body })
    .then((response) => response.text())
    .catch(() => "");
  if (latest.get(place) !== body) return;
  place.removeAttribute("aria-busy");
  place.replaceChildren(parse(text).getElementById("answer") ?? "cerco serve didn't answer.");
  place.dispatchEvent(new Event("answer"));
}
