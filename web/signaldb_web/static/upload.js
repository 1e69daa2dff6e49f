// The upload dialog. The preview is the server's dry run, so there is one reader of files.

import { once, send } from "./dialogs.js";
import { on } from "./pages.js";

const RUN_FIELDS = ["agent", "version", "set"];
let runId;
let pause;
let previews = 0;

// crypto.randomUUID is missing over plain HTTP.
function newRunId() {
  const hex = [...crypto.getRandomValues(new Uint8Array(6))].map((byte) => byte.toString(16).padStart(2, "0"));
  return `upload-${new Date().toISOString().slice(0, 10).replaceAll("-", "")}-${hex.join("")}`;
}

async function preview(form) {
  const answer = form.querySelector("[data-answer]");
  const mine = ++previews;
  answer.ariaBusy = false;
  if (!form.querySelector("[type=file]").files.length) return answer.replaceChildren();
  answer.ariaBusy = true;
  const part = await send(form, form.dataset.preview);
  if (mine !== previews) return;
  answer.ariaBusy = false;
  answer.replaceChildren(part);
  for (const name of RUN_FIELDS) {
    const field = form.elements[name];
    if (!field.value && field !== document.activeElement && part.dataset[name]) field.value = field.dataset.suggested = part.dataset[name];
  }
}

on("change", "#upload-form [type=file]", ({ form }) => {
  // One id for each chosen file, so that trying again after an error cannot make a second run.
  runId = newRunId();
  for (const field of RUN_FIELDS.map((name) => form.elements[name])) {
    if (field.value === field.dataset.suggested) field.value = "";
  }
  preview(form);
});

// Not on leaving the field: the answer would then move the Upload button in the middle of a click.
on("input", "#upload-form [name]:not([name=agent], [name=version])", ({ form }) => {
  clearTimeout(pause);
  pause = setTimeout(preview, 600, form);
});

on("submit", "#upload-form", (form, event) => {
  event.preventDefault();
  once(form, async () => {
    previews++;
    clearTimeout(pause);
    form.querySelector("[data-answer]").ariaBusy = false;
    const part = await send(form, form.getAttribute("action"), { run_id: (runId ??= newRunId()) });
    if (!("uploaded" in part.dataset)) return part;
    form.closest("dialog").addEventListener("close", () => location.reload());
    form.replaceWith(part);
    part.focus();
    return null;
  });
});
