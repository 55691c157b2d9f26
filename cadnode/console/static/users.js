// The users page: adds a user, changes a role, and shows a one-time link.

import { postJson, showToast } from "./console.js";
import { refresh } from "./live.js";

const form = document.getElementById("add-user");
const panel = document.getElementById("invitation");
const linkField = panel.querySelector("input");

function showInvitation({ name, link, hours }) {
  const text = `Give ${name} this link to choose a password. It works once, for ${hours} hours, and is shown only now.`;
  panel.querySelector("p").textContent = text;
  panel.hidden = false;
  linkField.value = link;
  linkField.select();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const invitation = await postJson("/api/users", Object.fromEntries(new FormData(form)));
  if (!invitation) return;
  form.reset();
  showInvitation(invitation);
  refresh({ immediate: true });
});

addEventListener("change", async ({ target: select }) => {
  if (!select.dataset.role) return;
  const storedRole = select.querySelector("[selected]").value;
  const question = `${select.ariaLabel}: change it from ${storedRole} to ${select.value}?`;
  if (confirm(question) && (await postJson(select.dataset.role, { role: select.value }))) {
    showToast("The role is changed.");
    refresh({ immediate: true });
  } else {
    select.value = storedRole;
  }
});

addEventListener("posted", ({ detail: result }) => {
  if (result.link) showInvitation(result);
});

panel.querySelector("button").addEventListener("click", async () => {
  await navigator.clipboard.writeText(linkField.value);
  showToast("The link is copied.");
});
