// Shared by all pages: HTTP requests, toasts, local times, and buttons that POST.

const TOAST_MILLISECONDS = 6000;
const TIMEOUT_MILLISECONDS = 15000;
let toastTimer;

/** Shows `text` for TOAST_MILLISECONDS. */
export function showToast(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_MILLISECONDS);
}

/** Redirects to the login page, with the current URL as `next`. The promise never settles, so the caller stops. */
function redirectToLogin() {
  const currentUrl = location.pathname + location.search + location.hash;
  location.replace(`/login?${new URLSearchParams({ next: currentUrl })}`);
  return new Promise(() => {});
}

/** Like fetch, but redirects to the login page if the session has expired. */
export async function fetchAuthenticated(url, options) {
  const response = await fetch(url, options);
  const isAtLogin = response.redirected && new URL(response.url).pathname === "/login";
  return response.status === 401 || isAtLogin ? redirectToLogin() : response;
}

/** Resolves to the JSON response, or to null on an error or a timeout. */
export async function getJson(url) {
  try {
    const response = await fetchAuthenticated(url, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

/** Redirects to the login page if the session has expired. An image's error event has no HTTP status. */
export async function checkSession() {
  await getJson("/api/session");
}

/** Resolves to the JSON response, or shows the error in a toast and resolves to null. */
export async function postJson(url, body) {
  const headers = {
    "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content,
    "Content-Type": "application/json",
  };
  try {
    const response = await fetchAuthenticated(url, { method: "POST", headers, body: JSON.stringify(body) });
    const result = response.status === 204 ? {} : await response.json();
    if (response.ok) return result;
    showToast(`Not saved. ${result.detail}`);
  } catch {
    showToast("Not saved. The node does not answer.");
  }
  return null;
}

/** Copies the CSRF token from `page`, since a login in another tab changes it. */
function renewCsrfToken(page) {
  const token = page.querySelector("meta[name=csrf-token]").content;
  document.querySelector("meta[name=csrf-token]").content = token;
  for (const field of document.querySelectorAll("[name=csrf_token]")) field.value = token;
}

/** Refetches the current URL, and resolves to { page }, the parsed document, or to { errorMessage }. */
export async function fetchPage() {
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
    const response = await fetchAuthenticated(location.href, { headers: { "X-Refresh": "1" }, signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return { errorMessage: page.querySelector("main p")?.textContent ?? "The node does not answer." };
    renewCsrfToken(page);
    return { page };
  } catch {
    return { errorMessage: "The node does not answer." };
  }
}

/** Returns whether the key `event` is a page shortcut, rather than input or a browser shortcut. */
export function isShortcut(event) {
  if (event.target.matches("input:not([type=checkbox]), select")) return false;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  return !hasModifier || event.getModifierState("AltGraph");
}

/** Formats `date` as YYYY-MM-DD hh:mm:ss in the browser's time zone. */
export function formatLocalTime(date) {
  return date.toLocaleString("sv"); // the Swedish locale uses ISO 8601
}

/** Converts the <time> descendants of `element` to the browser's time zone. */
export function showLocalTimes(element) {
  for (const time of element.querySelectorAll("time")) {
    time.title = time.textContent;
    time.textContent = formatLocalTime(new Date(time.dateTime));
  }
}

/**
 * POSTs to the button's data-post URL after its data-confirm prompt, and dispatches "posted" with the response.
 * Shows its data-success-message, or its data-empty-message if the response's `count` is 0.
 */
async function postFromButton(button) {
  const { post: url, confirm: question, successMessage, emptyMessage } = button.dataset;
  if (question && !confirm(question)) return;
  button.disabled = true;
  const result = await postJson(url);
  button.disabled = false;
  if (!result) return;
  const message = result.count === 0 && emptyMessage ? emptyMessage : successMessage;
  if (message) showToast(message);
  dispatchEvent(new CustomEvent("posted", { detail: result }));
}

addEventListener("click", (event) => {
  const button = event.target.closest("[data-post]");
  if (button) postFromButton(button);
});

showLocalTimes(document);
