// Models: import, name, retrain from reviews, compare, run in shadow, promote and roll back.
import { getJson, isAuthenticatedEditor, isEditor, postJson, sendRequest } from "../api.js";
import { createBadge, createField, createHint, createLinkButton, createNotice, createPanel, createTable, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, createForm, pollPage, showStatus } from "../feedback.js";
import { formatCount, formatTime } from "../format.js";
import { createSwatch } from "../report_drawing.js";
import { createComparison } from "./model_comparison.js";
import { createShadowPanel } from "./model_shadow.js";
import { showThresholdsPage } from "./model_thresholds.js";
import { createSignInPrompt } from "./sign_in.js";

const { button, code, div, h2, input, p, progress, section, span } = tags;
const POLL_INTERVAL_MS = 1000;

async function promoteModel(modelId, version) {
  const sendPromotion = (despiteConcerns) => postJson(`/models/${modelId}/promotion`, { despite_concerns: despiteConcerns, based_on: version });
  try {
    await sendPromotion(false);
  } catch (error) {
    const hasConcerns = error.status === 409 && (await getJson("/models")).version === version;
    if (!hasConcerns) throw error;
    if (!confirm(`${error.message}\n\nPromote it all the same?`)) return;
    await sendPromotion(true);
  }
  showStatus(`Model ${modelId} is now in use.`);
}

async function rollBack({ in_use: activeId, previous: previousId, version }) {
  if (!confirm(`Replace model ${activeId} with ${previousId}, here and on the lines?`)) return;
  await postJson("/rollback", { based_on: version });
  showStatus(`Model ${previousId} is now in use.`);
}

async function importModel({ name, file }, form) {
  const model = await sendRequest("POST", "/models", { query: { name: name.trim() || file.name.replace(/\.zip$/i, "").slice(0, 100) }, body: file });
  form.reset();
  showStatus(`Imported ${model.name}. Nothing changes until it is promoted.`);
}

async function renameModel(model) {
  const name = prompt(`A name for model ${model.id}:`, model.name ?? "");
  if (name) await sendRequest("PUT", `/models/${model.id}/name`, { body: { name } });
}

function createImportPanel(submit) {
  return createPanel("Import",
    createForm({ class: "filters" }, submit,
      createField("A model's directory as a ZIP file", input({ name: "file", type: "file", accept: ".zip", required: true })),
      createField("Name", input({ name: "name", maxlength: 100 })), button({}, "Import")));
}

function describeOutcome(job) {
  const subject = `The retraining of ${formatTime(job.started)}`;
  if (job.state === "done") return p({}, `${subject} produced model `, code({}, job.model), ".");
  let ending = job.interrupted ? "was interrupted when the station stopped" : "was stopped";
  if (job.state === "failed") ending = `failed: ${job.status.replace(/\.$/, "")}`;
  return createNotice(`${subject} ${ending}. It produced none of the models below.`);
}

function describeTrainingData({ reviewed, replay }) {
  return createHint(
    reviewed ? `${formatCount(reviewed, "reviewed image")} to learn from. ` : "Review some images first. ",
    replay.length
      ? `Replayed with them: ${replay.join(", ")}.`
      : "No earlier data is replayed. A detector or segmenter keeps its classes and stays close to the old model; with serve --replay it can learn more.");
}

function createModelPanel(model, state, actions) {
  const isActive = model.id === state.in_use;
  const isOnLines = model.id === (state.on_lines ?? model.id);
  const origin = model.comparison ? `retrained from ${model.started_from}` : "added";
  return section({ class: `panel model ${isActive ? "in-use" : ""}` },
    div({ class: "bar" },
      h2({}, model.name && `${model.name} `, code({}, model.id), " ", model.id === state.shadowId && createBadge("in shadow", "idle"), isActive && createBadge("in use", "ok"),
        !isActive && model.id === state.on_lines && createBadge("on the lines", "idle"), " ",
        model.id === state.training?.model && createBadge("from the last retraining", "idle")),
      div({ class: "filters" }, createLinkButton("Thresholds", `#models?thresholds=${model.id}`), isAuthenticatedEditor() && [
        createActionButton("Rename", () => actions.rename(model)),
        !isActive && model.id !== state.shadowId && createActionButton("Run in shadow", () => actions.startShadow(model.id)),
        !(isActive && isOnLines) && createActionButton("Promote", () => actions.promote(model.id, state.version), { class: "primary" }),
        isActive && state.previous && createActionButton(`Roll back to ${state.previous.slice(0, 6)}`, () => actions.rollBack(state)),
      ])),
    createHint(`${model.method}, ${origin} ${formatTime(model.time)}`),
    p({ class: "chips" }, model.classes.map((label) => span({}, createSwatch(label), label))),
    createComparison(model));
}

export async function showModelsPage(root, query, signal) {
  if (query.thresholds) return showThresholdsPage(root, query.thresholds);
  const [trainingStatus, shadowStatus, modelList] = [div(), div(), div()];
  const startButton = button({ class: "primary" }, "Retrain from reviews");
  const [progressBar, progressText] = [progress({ "aria-label": "Retraining progress" }), span()];
  const createRefreshingAction = (failureTitle, action) => createAction(failureTitle, async (...values) => {
    await action(...values);
    await refreshNow();
  });
  const actions = {
    promote: createRefreshingAction("Not promoted", promoteModel),
    import: createRefreshingAction("Not imported", importModel),
    rename: createRefreshingAction("Not renamed", renameModel),
    startShadow: createRefreshingAction("Not started", (model) => sendRequest("PUT", "/shadow", { body: { model } })),
    stopShadow: createRefreshingAction("Not stopped", () => sendRequest("DELETE", "/shadow")),
    rollBack: createRefreshingAction("Not rolled back", rollBack),
    start: createRefreshingAction("Not started", ({ minutes }) => postJson("/training", { minutes: Number(minutes) })),
    stop: createRefreshingAction("Not stopped", () => confirm("Stop the retraining? It will produce no model.") && sendRequest("DELETE", "/training")),
  };
  let [renderedState, renderedShadow] = [null, null];

  function showShadow(shadow, models) {
    const title = models.find((model) => model.id === shadow.model)?.name ?? shadow.model;
    const serializedShadow = JSON.stringify([shadow, title]);
    if (serializedShadow === renderedShadow) return;
    renderedShadow = serializedShadow;
    setChildren(shadowStatus, shadow.model && createShadowPanel(shadow, title, actions.stopShadow));
  }

  async function refreshPage() {
    const [models, shadow] = await Promise.all([getJson("/models"), getJson("/shadow/cards")]);
    const state = { ...models, shadowId: shadow.model };
    showShadow(shadow, state.items);
    const job = state.training;
    const isRunning = job?.state === "running";
    progressBar.value = job?.share ?? 0;
    progressText.textContent = job?.status;
    // Progress alone must not replace the elements that the user is clicking.
    const serializedState = JSON.stringify({ ...state, training: [job?.state, job?.started] });
    if (serializedState === renderedState) return;
    renderedState = serializedState;
    startButton.disabled = isRunning || !state.reviewed;
    setChildren(trainingStatus, describeTrainingData(state),
      isRunning && div({ class: "bar" }, progressBar, progressText, isEditor() && createActionButton("Stop", actions.stop)),
      job && !isRunning && describeOutcome(job));
    setChildren(modelList, createSignInPrompt("promote or roll back a model"),
      state.items.map((model) => createModelPanel(model, state, actions)),
      state.history.length > 0 && createPanel("History", createTable(["when", "who", "what", "model"],
        state.history.map((change) => [formatTime(change.time), change.who, change.action, code({}, change.model)]))));
  }

  await refreshPage();
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  const minutesInput = input({ name: "minutes", type: "number", min: 0.1, max: 1440, step: "any", value: 10, required: true });
  setChildren(root, createPanel("Retrain",
    isEditor() && createForm({ class: "filters" }, actions.start, createField("Minutes", minutesInput), startButton), trainingStatus),
    isAuthenticatedEditor() && createImportPanel(actions.import), modelList, shadowStatus);
}
