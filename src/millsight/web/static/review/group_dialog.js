// Confirming a group: every image is displayed with its boxes before any is saved.
import { getJson } from "../api.js";
import { closeDialog, createHint, showDialog, tags } from "../dom.js";
import { createActionButton } from "../feedback.js";
import { formatCount } from "../format.js";
import { createTargetThumbnail } from "../shapes.js";
import { Draft } from "./draft.js";

const { div, h2, input, label } = tags;

/** Resolves to null if the image cannot be displayed, or has been reviewed elsewhere. */
async function loadCandidate(entry) {
  const target = await getJson(`${entry.path}/review`).catch(() => null);
  if (!target || target.reviews.some((review) => review.latest)) return null;
  const { objects, hasConflict } = new Draft(entry.path, target);
  let thumbnail;
  const isLoaded = await new Promise((resolve) => {
    thumbnail = createTargetThumbnail(target, objects, { onload: () => resolve(true), onerror: () => resolve(false) });
  });
  const checkbox = input({ type: "checkbox", checked: true, "aria-label": target.name });
  return isLoaded && !hasConflict ? { entry, version: target.version, objects, thumbnail, checkbox } : null;
}

/** Resolves to the `{entry, version, objects}` of each of `entries` that the user confirms. */
export async function askToConfirmGroup(entries, signal) {
  const candidates = (await Promise.all(entries.map(loadCandidate))).filter(Boolean);
  const omittedCount = entries.length - candidates.length;
  if (signal.aborted) return [];
  return new Promise((resolve) => {
    const confirmButton = createActionButton("Confirm the ticked images", () => {
      resolve(candidates.filter(({ checkbox }) => checkbox.checked));
      closeDialog();
    }, { class: "primary" });
    const dialog = showDialog(h2({}, `Confirm ${formatCount(candidates.length, "image")} as shown?`),
      omittedCount > 0 && createHint(`${formatCount(omittedCount, "image")} left out: not loaded, or already reviewed.`),
      div({ class: "group-candidates" }, candidates.map(({ thumbnail, checkbox }) => label({}, thumbnail, checkbox))),
      confirmButton);
    dialog.addEventListener("close", () => resolve([]), { once: true });
    confirmButton.focus({ preventScroll: true });
  });
}
