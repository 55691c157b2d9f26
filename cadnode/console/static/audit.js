// The auditor's forms: the browser's time zone, preset periods, and patient selection.

import { formatLocalTime } from "./console.js";

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const form = document.querySelector("main form");
const fields = form.elements;

fields.zone.value = zone;
for (const label of document.querySelectorAll("[data-zone]")) label.textContent = zone;

function formatDaysAgo(days) {
  const date = new Date();
  date.setDate(date.getDate() - days);
  return formatLocalTime(date).slice(0, "YYYY-MM-DD".length);
}

for (const button of form.querySelectorAll("[data-days]")) {
  button.addEventListener("click", () => {
    fields.since.value = formatDaysAgo(button.dataset.days - 1);
    fields.until.value = formatDaysAgo(0);
    fields.since_time.value = "";
    fields.until_time.value = "";
    form.requestSubmit();
  });
}

// Editing the patient or accession filter clears the selected patient_id.
for (const field of form.querySelectorAll("[name=patient], [name=accession]")) {
  field.addEventListener("input", () => (fields.patient_id.value = ""));
}
