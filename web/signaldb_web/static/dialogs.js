// Dialogs, their tabs, and their forms, which show what the server refuses without losing what was typed.

import { on } from "./pages.js";

function openAsked() {
  const named = location.hash && document.getElementById(location.hash.slice(1));
  const dialog = document.querySelector("dialog[data-opened]") ?? named;
  if (!(dialog instanceof HTMLDialogElement)) return;
  dialog.showModal();
  const closed = dialog.dataset.opened ?? location.pathname + location.search;
  dialog.addEventListener("close", () => history.replaceState(null, "", closed));
}
document.addEventListener("shown", openAsked);
openAsked();

on("click", "[data-open]", (button) => document.getElementById(button.dataset.open).showModal());
// As Esc does, so that a dialog has one way to put off its closing.
on("click", "[data-close]", (button) => {
  const dialog = button.closest("dialog");
  if (dialog.dispatchEvent(new Event("cancel", { cancelable: true }))) dialog.close();
});

function select(tab) {
  for (const each of tab.parentElement.children) {
    each.ariaSelected = each === tab;
    each.tabIndex = each === tab ? 0 : -1;
    document.getElementById(each.getAttribute("aria-controls")).hidden = each !== tab;
  }
  tab.focus();
}
on("click", "[role=tab]", select);
on("keydown", "[role=tab]", (tab, event) => {
  const tabs = [...tab.parentElement.children];
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (step) select(tabs.at((tabs.indexOf(tab) + step) % tabs.length));
});

// The input covers its whole box, so the browser itself takes a dropped file.
on("change", ".drop input", (input) => {
  const name = input.parentElement.querySelector("[data-file-name]");
  name.dataset.prompt ??= name.textContent;
  name.textContent = input.files[0]?.name ?? name.dataset.prompt;
});

// Choosing the same file again, after mending it, must count as a change.
on("click", ".drop input", (input) => {
  input.value = "";
  input.dispatchEvent(new Event("change", { bubbles: true }));
});

export function refusal(words) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
  notice.textContent = words;
  notice.dataset.refused = "";
  return notice;
}

// Gives the part of a page that the server answered with, or null if that is another page, which then opens.
// A file is the whole body, and the other fields then go in the URL.
export async function send(form, action, extra = {}) {
  const fields = new URLSearchParams([...new FormData(form), ...Object.entries(extra)]);
  const headers = { "X-CSRF-Token": fields.get("csrf") };
  const input = form.querySelector("input[type=file]");
  const file = input?.files[0];
  if (file?.size > input?.dataset.maxBytes) {
    return refusal(`${file.name} is over the limit of ${input.dataset.maxBytes >> 20} MiB. signaldb-cli can send more.`);
  }
  if (file) {
    fields.delete("csrf");
    fields.set("file", file.name);
  }
  try {
    const answer = await fetch(file ? `${action}&${fields}` : action, { method: "POST", headers, body: file ?? fields });
    if (answer.headers.has("Location")) {
      location.assign(answer.headers.get("Location"));
      return null;
    }
    const part = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("body > .stack");
    return part ?? refusal(`The server answered with the status ${answer.status}. Try again in a moment.`);
  } catch {
    return refusal(`The server could not be reached${file ? ", or the file has changed since you chose it" : ""}. Try again.`);
  }
}

// Keeps a second click from sending the form twice.
export async function once(form, work) {
  if (form.ariaBusy === "true") return;
  form.ariaBusy = true;
  const part = await work();
  if (!part) return;
  form.ariaBusy = false;
  form.querySelector("[data-answer]").replaceChildren(part);
  part.scrollIntoView({ block: "nearest" });
}

let pause;
let edits = 0;

on("input", "form[data-send][data-preview]", (form) => {
  const mine = ++edits;
  clearTimeout(pause);
  pause = setTimeout(async () => {
    const part = await send(form, form.dataset.preview);
    if (mine !== edits) return;
    form.querySelector("[data-answer]").replaceChildren(part);
    part.scrollIntoView({ block: "nearest" });
  }, 300);
});

on("submit", "form[data-send]", (form, event) => {
  event.preventDefault();
  edits++;
  once(form, async () => {
    // What is sent cannot be called back, so nothing offers to.
    const dialog = form.closest("dialog");
    const closers = [...dialog.querySelectorAll("[data-close]")];
    const stay = (event) => event.preventDefault();
    dialog.addEventListener("cancel", stay);
    for (const closer of closers) closer.disabled = true;
    const part = await send(form, form.getAttribute("action"));
    dialog.removeEventListener("cancel", stay);
    for (const closer of closers) closer.disabled = false;
    return part;
  });
});

// A secret is shown once, and the page behind its dialog has yet to list what was made.
document.addEventListener(
  "close",
  (event) => event.target.querySelector?.("[data-secret]") && location.replace(event.target.dataset.opened ?? location.pathname + location.search),
  true,
);

// A page that the browser kept for its Back button would come back with its dialog still waiting.
addEventListener("pageshow", (event) => event.persisted && document.querySelector("dialog[open]") && location.reload());
