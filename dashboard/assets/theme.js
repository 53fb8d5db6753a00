// Not a module: it has to run before the page is first painted.

{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element && target.closest("#theme"))) return;
    const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
    root.dataset.theme = other === usual ? "" : other;
    localStorage.setItem("theme", root.dataset.theme);
  });
}
