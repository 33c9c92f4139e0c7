// One model's recall against false alarms on the reviews, with thresholds to save as a new model.
import { getJson, isAuthenticatedEditor, postJson } from "../api.js";
import { createField, createHint, createLinkButton, createPanel, setChildren, tags } from "../dom.js";
import { createAction, createForm, showStatus } from "../feedback.js";
import { formatCount } from "../format.js";
import { createSignInPrompt } from "./sign_in.js";

const { button, div, h2, input } = tags;
// The reports' templates are served here, and so have no relative path that a type checker could follow.
const EDITOR_URL = "/static/report/threshold_editor.js";

export async function showThresholdsPage(root, modelId) {
  setChildren(root, createHint("Inspecting the reviewed images…"));
  const path = `/models/${encodeURIComponent(modelId)}`;
  const [{ createThresholdEditor }, table, { items }] = await Promise.all([import(EDITOR_URL), getJson(`${path}/scores`), getJson("/models")]);
  const title = items.find((model) => model.id === modelId).name ?? modelId;
  const saveButton = button({ class: "primary", disabled: true }, "Save as a new model");
  let changes = {};
  const editor = createThresholdEditor(table, (thresholds) => {
    changes = thresholds;
    saveButton.disabled = Object.keys(changes).length === 0;
  });
  const save = createAction("Not saved", async ({ name }) => {
    await postJson(`${path}/calibrations`, { name, thresholds: changes });
    showStatus(`Saved as ${name}. Nothing changes until it is promoted.`);
    location.hash = "#models";
  });
  setChildren(root,
    div({ class: "bar" }, h2({}, `Thresholds of ${title}`), createLinkButton("Back to the models", "#models")),
    createPanel(null,
      createHint(`Measured on the latest ${formatCount(table.images.length, "reviewed image")}. `,
        "Reviews favour doubtful images, so ordinary ones raise fewer false alarms. Images that the model was trained on flatter it."),
      createSignInPrompt("save other thresholds"),
      isAuthenticatedEditor() && createForm({ class: "filters" }, save,
        createField("Name", input({ name: "name", required: true, maxlength: 100 })), saveButton)),
    editor);
}
