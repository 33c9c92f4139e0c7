// How every page reports success and failure, runs a user's action, and stays current.
import { RequestError, sleep } from "./api.js";
import { tags } from "./dom.js";

const { button, div, form, span } = tags;
const STATUS_DURATION_MS = 4000;
const errorElements = new Map();
let statusTimer;

export function showStatus(message) {
  const element = document.getElementById("status");
  Object.assign(element, { textContent: message, hidden: false });
  clearTimeout(statusTimer);
  statusTimer = setTimeout(() => { element.hidden = true; }, STATUS_DURATION_MS);
}

/** The error stays, on every page, until it is dismissed or another with the same `key` replaces it. */
export function showError(key, message, retry = null) {
  clearError(key);
  document.getElementById("status").hidden = true;
  const element = div({ class: "error-message" }, span({}, message),
    retry && button({ onclick: () => { clearError(key); retry(); } }, "Retry"),
    button({ onclick: () => clearError(key) }, "Dismiss"));
  errorElements.set(key, element);
  document.getElementById("errors").append(element);
}

export function clearError(key) {
  errorElements.get(key)?.remove();
  errorElements.delete(key);
}

/** Wraps `action` so that it never runs twice at once, and a failure is shown after `failureTitle`. */
export function createAction(failureTitle, action) {
  let isRunning = false;
  return async (...values) => {
    if (isRunning) return;
    isRunning = true;
    clearError(failureTitle);
    try {
      await action(...values);
    } catch (error) {
      showError(failureTitle, `${failureTitle}: ${error.message}`);
      if (!(error instanceof RequestError)) reportError(error);
    } finally {
      isRunning = false;
    }
  };
}

/** Only the first click of a double click counts, since the page may change under the second. */
export function createActionButton(title, action, attributes = {}) {
  return button({ type: "button", ...attributes, onclick: (event) => event.detail <= 1 && action() }, title);
}

/** `submit` receives the form's values by name, and the form. */
export function createForm(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)), event.target);
  };
  return form({ ...attributes, onsubmit }, children);
}

/**
 * Calls `refresh` after each `intervalMs` until `signal` aborts. While it fails, `root` is marked as out of date.
 * Returns a function that refreshes at once, and never rejects.
 */
export function pollPage(root, signal, intervalMs, refresh) {
  const banner = div({ class: "defect offline", role: "alert" });
  async function refreshNow() {
    try {
      await refresh();
      banner.remove();
    } catch (error) {
      banner.textContent = `NO CONNECTION. ${error.message} This page is out of date.`;
      if (!banner.isConnected) root.prepend(banner);
      if (!(error instanceof RequestError)) reportError(error);
    }
  }
  (async () => {
    for (await sleep(intervalMs); !signal.aborted; await sleep(intervalMs)) await refreshNow();
  })();
  return refreshNow;
}
