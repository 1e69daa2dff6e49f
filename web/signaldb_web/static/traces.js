// Ticking traces, and handing their ids to the dialogs that take them.

import { on } from "./pages.js";

const all = (selector) => [...document.querySelectorAll(selector)];

function count() {
  const every = document.querySelector("[data-tick-all]");
  if (!every) return;
  const boxes = all("[data-tick]");
  const ids = boxes.filter((box) => box.checked).map((box) => box.value);
  every.checked = ids.length === boxes.length;
  every.indeterminate = ids.length > 0 && !every.checked;
  for (const field of all("input[name=traces]")) field.value = ids.join(" ");
  for (const button of all("[data-needs-traces]")) {
    button.disabled = !ids.length;
    button.ariaDisabled = ids.length ? null : true;
  }
  document.querySelector("[data-ticked]").textContent = ids.length ? `${ids.length} chosen` : "Tick traces to use them";
}

on("change", "[data-tick]", count);
on("change", "[data-tick-all]", (every) => {
  for (const box of all("[data-tick]")) box.checked = every.checked;
  count();
});
on("change", "[data-set]", (select) => {
  const fields = select.form.querySelector("[data-new-set]");
  fields.hidden = Boolean(select.value);
  for (const input of fields.querySelectorAll("input")) input.disabled = fields.hidden;
});

document.addEventListener("shown", count);
// The Back button brings the ticks back.
addEventListener("pageshow", count);
count();
