// The upload dialog. The preview is the server's dry run, so there is one reader of files.

import { once, refusal, send } from "./dialogs.js";
import { on } from "./pages.js";

const RUN_FIELDS = ["agent", "version", "set"];
// The last upload that may have made a run: its `runId`, what it `sent`, and the promise of its `answer`.
let attempt;
let cancelling = false;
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
  // Advice must not point at a field that is folded away.
  if (/the fields? [A-Z]/.test(part.textContent)) form.querySelector("details").open = true;
  for (const name of RUN_FIELDS) {
    const field = form.elements[name];
    if (!field.value && field !== document.activeElement && part.dataset[name]) field.value = field.dataset.suggested = part.dataset[name];
  }
}

on("change", "#upload-form [type=file]", ({ form }) => {
  if (attempt) attempt.sent = null;
  for (const field of RUN_FIELDS.map((name) => form.elements[name])) {
    if (field.value === field.dataset.suggested) field.value = "";
  }
  preview(form);
});

// Not on leaving the field: the answer would then move the Upload button in the middle of a click.
on("input", "#upload-form :is([name], [data-instance-ids])", ({ form }) => {
  clearTimeout(pause);
  pause = setTimeout(preview, 600, form);
});

// Removes the last attempt's run. Gives a refusal if that may still be stored.
async function undo(form) {
  const { runId, answer } = attempt;
  attempt.sent = null; // Whatever comes of this, its id may be spent.
  await answer;
  const body = new URLSearchParams({ csrf: form.elements.csrf.value, run_id: runId });
  const headers = { "X-CSRF-Token": body.get("csrf") };
  const undone = await fetch(form.dataset.undo, { method: "POST", headers, body }).catch(() => null);
  if (undone?.status !== 204) {
    return refusal(`The last upload may be stored as the run ${runId}, and could not be removed. Try again.`);
  }
  attempt = null;
  return null;
}

function stopPreviews(form) {
  previews++;
  clearTimeout(pause);
  form.querySelector("[data-answer]").ariaBusy = false;
}

on("submit", "#upload-form", (form, event) => {
  event.preventDefault();
  if (cancelling) return;
  once(form, async () => {
    stopPreviews(form);
    const sent = JSON.stringify([...form.elements].map((field) => field.value));
    // An attempt whose answer was lost may be stored. A corrected one takes its place, and is not added to it.
    const refused = attempt && attempt.sent !== sent && (await undo(form));
    if (refused || cancelling) return refused || null;
    const runId = attempt?.runId ?? newRunId();
    const answer = withInstanceIds(form).then((whole) => send(whole, form.getAttribute("action"), { run_id: runId }));
    attempt = { runId, sent, answer };
    const part = await answer;
    if (cancelling) return null;
    if (!("uploaded" in part.dataset)) return part;
    attempt = null;
    form.closest("dialog").addEventListener("close", () => location.reload());
    form.replaceWith(part);
    part.focus();
    return null;
  });
});

// The server may store a file whose sender has hung up, so cancelling waits for the answer and then undoes it.
async function cancel(event) {
  const dialog = event.target;
  if (dialog.id !== "upload" || !(attempt || cancelling)) return;
  event.preventDefault();
  if (cancelling) return;
  cancelling = true;
  const form = dialog.querySelector("#upload-form");
  const answer = form.querySelector("[data-answer]");
  stopPreviews(form);
  answer.replaceChildren(Object.assign(document.createElement("p"), { textContent: "Cancelling the upload…" }));
  const refused = await undo(form);
  cancelling = form.ariaBusy = false;
  answer.replaceChildren(refused ?? "");
  refused ? dialog.open || dialog.showModal() : dialog.close();
}
document.addEventListener("cancel", cancel, true);
addEventListener("beforeunload", (event) => cancelling && event.preventDefault());
