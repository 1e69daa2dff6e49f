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

// The ids are too many for a URL, so they go into the results file, where the server also looks for them.
async function withInstanceIds(form) {
  const [results] = form.querySelector("[type=file]").files;
  const ids = form.querySelector("[data-instance-ids]").value.trim();
  const report = ids && (await results.text().then(JSON.parse).catch(() => null));
  if (!report?.resolved && !report?.resolved_ids) return form;
  const joined = new DataTransfer();
  joined.items.add(new File([JSON.stringify({ ...report, instance_ids: ids })], results.name));
  const copy = form.cloneNode(true);
  copy.querySelector("[type=file]").files = joined.files;
  return copy;
}

async function preview(form) {
  const answer = form.querySelector("[data-answer]");
  const mine = ++previews;
  answer.ariaBusy = false;
  if (!form.querySelector("[type=file]").files.length) return answer.replaceChildren();
  answer.ariaBusy = true;
  const part = await send(await withInstanceIds(form), form.dataset.preview);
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
on("input", "#upload-form :is([name], [data-instance-ids]):not([name=agent], [name=version])", ({ form }) => {
  clearTimeout(pause);
  pause = setTimeout(preview, 600, form);
});

on("submit", "#upload-form", (form, event) => {
  event.preventDefault();
  once(form, async () => {
    previews++;
    clearTimeout(pause);
    form.querySelector("[data-answer]").ariaBusy = false;
    const part = await send(await withInstanceIds(form), form.getAttribute("action"), { run_id: (runId ??= newRunId()) });
    if (!("uploaded" in part.dataset)) return part;
    form.closest("dialog").addEventListener("close", () => location.reload());
    form.replaceWith(part);
    part.focus();
    return null;
  });
});
