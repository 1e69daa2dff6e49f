// The live check. Its key is only ever in its field and in a request's body.

import { send } from "./dialogs.js";

const form = document.getElementById("live");
const [key, list, models, typed, add, doing] = ["key", "list", "models", "typed", "add", "doing"].map((id) => document.getElementById(id));
const answer = form.querySelector("[data-answer]");
const unlisted = models.firstElementChild;

// One request at a time, and the provider stays as it is meanwhile.
async function ask(action, words, secret) {
  if (form.ariaBusy === "true") return null;
  const sent = send(form, action, { key: secret });
  form.ariaBusy = form.elements.provider.disabled = true;
  doing.textContent = words;
  answer.replaceChildren();
  const part = await sent;
  form.ariaBusy = form.elements.provider.disabled = false;
  doing.textContent = "";
  return part;
}

function show(part) {
  answer.replaceChildren(part);
  part.scrollIntoView({ block: "nearest" });
}

list.addEventListener("click", async () => {
  const part = await ask(form.dataset.models, "Asking for the models…", key.value);
  if (!part) return;
  if (part.matches("[data-refused]")) {
    key.value = "";
    models.replaceChildren(unlisted, part);
  } else {
    models.replaceChildren(part);
    form.elements.model.focus();
  }
});

key.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || form.elements.model.value) return;
  event.preventDefault();
  list.click();
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  const secret = key.value;
  key.value = "";
  const part = await ask(form.getAttribute("action"), "Waiting for the model…", secret);
  if (part) show(part);
});

// One provider's key must not go to another.
form.elements.provider.addEventListener("change", () => {
  key.value = "";
  models.replaceChildren(unlisted);
});

form.elements.set.addEventListener("change", (event) => (typed.hidden = Boolean(event.target.value)));

add.addEventListener("click", () => {
  const [next, ...rest] = typed.querySelectorAll("fieldset[hidden]");
  next.hidden = false;
  add.hidden = !rest.length;
  next.querySelector("textarea").focus();
});

// The browser may keep the page for its Back button.
addEventListener("pagehide", () => (key.value = ""));
