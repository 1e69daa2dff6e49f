// What every page has: filters that apply in place, menus, tooltips, copying, keys and the theme.

const root = document.documentElement;

export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

// An address without a tenant stands for the newest sign-in, which another tab can change before a reload.
const opened = new URL(location);
const { tenant } = document.querySelector("main").dataset;
if (tenant && /^\/(evals|settings)/.test(opened.pathname) && !opened.searchParams.has("tenant")) {
  opened.searchParams.set("tenant", tenant);
  history.replaceState(null, "", opened);
}

// The server renders every state, so showing another is a matter of swapping `main` for that URL's.
let loading;
let shownUrl = location.pathname + location.search;

async function show(url) {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  root.classList.add("busy");
  try {
    const answer = await fetch(url, { signal });
    if (!answer.ok || answer.redirected) throw new Error("not a page to swap in");
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const [main, next] = [document, page].map((each) => each.querySelector("main"));
    const focused = document.activeElement;
    main.replaceWith(next);
    history.pushState(null, "", url);
    shownUrl = location.pathname + location.search;
    const sameLink = [...document.querySelectorAll("main a")].find((a) => a.textContent === focused.textContent);
    const again = document.getElementById(focused.id) ?? sameLink;
    again?.focus({ preventScroll: true });
    if (again?.type === "search") again.setSelectionRange(again.value.length, again.value.length);
    document.dispatchEvent(new Event("shown"));
  } catch {
    if (!signal.aborted) location.assign(url);
  }
  if (!signal.aborted) root.classList.remove("busy");
}

function apply(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value);
  show(`${form.getAttribute("action")}?${new URLSearchParams(fields)}`.replace(/\?$/, ""));
}

addEventListener("popstate", () => shownUrl === location.pathname + location.search || location.reload());
on("click", "a[data-live]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.href);
});
on("change", "form[data-live] select", (select) => {
  if (select.name === "from") select.form.elements.to?.remove(); // The ranges on offer all end now.
  apply(select.form);
});
on("input", "form[data-live] input", (input) => input.value || apply(input.form));
on("submit", "form[data-live]", (form, event) => {
  event.preventDefault();
  apply(form);
});

on("click", "[data-row]", (row, event) => {
  if (!event.target.closest("a, button, label") && getSelection().isCollapsed) row.querySelector("a").click();
});

function closeMenus(event) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
}
document.addEventListener("click", closeMenus);
document.addEventListener("focusin", closeMenus);

on("click", 'a[href^="#span-"]', (link) => {
  document.getElementById(link.hash.slice(1)).open = true;
});

const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true, role: "status" });
document.body.append(tip);

function showTip(event) {
  const cut = event.target.closest?.(".clip");
  const target = event.target.closest?.("[data-tip]") ?? (cut?.scrollWidth > cut?.clientWidth && cut);
  tip.hidden = !target;
  if (!target) return;
  tip.textContent = target.dataset.tip || target.ariaLabel || target.textContent;
  const box = target.getBoundingClientRect();
  const middle = box.left + box.width / 2 - tip.offsetWidth / 2;
  const above = box.top - tip.offsetHeight - 8;
  tip.style.left = `${Math.max(8, Math.min(middle, root.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${above > 0 ? above : box.bottom + 8}px`;
}
document.addEventListener("pointerover", showTip);
document.addEventListener("focusin", showTip);
addEventListener("scroll", () => (tip.hidden = true), true);

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    tip.hidden = true;
    document.querySelector(".menu[open] summary")?.focus();
    return closeMenus({ target: null });
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea, dialog")) {
    return;
  }
  const wanted = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  const step = { j: 1, k: -1 }[event.key];
  if (wanted) {
    event.preventDefault();
    if (event.repeat && wanted.matches("button")) return;
    wanted.matches("a, button") ? wanted.click() : wanted.select();
    wanted.focus();
  } else if (step) {
    const rows = [...document.querySelectorAll("[data-row]")];
    rows[rows.indexOf(event.target.closest("[data-row]")) + step]?.querySelector("a").focus();
  }
});

// Tab reaches a line's newest points, and the arrow keys all of them.
on("keydown", ".chart a", (point, event) => {
  const points = [...point.parentElement.querySelectorAll("a")];
  const at = points.indexOf(point);
  const next = points[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: points.length - 1 }[event.key]];
  if (!next || event.altKey || event.metaKey) return;
  event.preventDefault();
  next.focus();
});

on("click", "[data-copy]", async (button) => {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // Over plain HTTP there is no clipboard to write to.
  const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

on("click", "[data-theme-switch]", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  document.cookie = `signaldb_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
});

function prepare() {
  // Behind a proxy, only the browser knows the server's address.
  for (const place of document.querySelectorAll("[data-origin]")) place.textContent = location.origin;
  for (const place of document.querySelectorAll("[data-host]")) place.textContent = location.hostname;
  for (const current of document.querySelectorAll(".top nav > [aria-current]")) {
    current.parentElement.scrollLeft = current.offsetLeft - current.parentElement.offsetLeft - 48;
  }
}
document.addEventListener("shown", prepare);
prepare();
