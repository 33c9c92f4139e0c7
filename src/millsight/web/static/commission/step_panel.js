// What to do next, and the controls for training and for selecting frames.
import { buildUrl, isEditor, postJson, sendRequest } from "../api.js";
import { createField, createHint, createLinkButton, createNotice, createPanel, setChildren, tags } from "../dom.js";
import { createActionButton, createForm } from "../feedback.js";
import { formatCount, formatNumber } from "../format.js";

const { button, div, input, p, progress, span } = tags;
const DEFAULT_MINUTES = 2;

function describeNextStep(state, unfinishedCount) {
  const { readiness } = state;
  if (unfinishedCount && !state.classes.length) return "Look at the candidates below, and add a class for each kind of defect that you see.";
  if (unfinishedCount) return `Label the candidates and confirm the frames below: ${formatCount(unfinishedCount, "frame")} to go. Then train.`;
  if (state.training_obstacle) return state.training_obstacle;
  if (!readiness.model || state.is_model_outdated) return "Train on the new labels.";
  if (readiness.verdict === "ready") return state.is_model_in_use ? "The model is ready, and in use." : "The model is ready. Put it into use under Readiness.";
  if (!state.unused_frame_count) return "Every frame is labelled. Train for longer, or add frames to the directory and run millsight commission again.";
  return readiness.verdict === "not ready" ? "Select more frames, or train for longer." : "Add random frames under Readiness, to show that the model is ready.";
}

/** `createChange` wraps a request, as in page.js. */
export function createStepPanel(createChange) {
  const [text, outcome] = [div(), div()];
  const [progressBar, progressText] = [progress({ "aria-label": "Progress" }), span()];
  const trainButton = button({}, "Train");
  const selectButton = createActionButton("Select more frames", createChange("Not selected", () => postJson("/commissioning/rounds", {})));
  const exportLink = createLinkButton("Export as a data set", buildUrl("/commissioning/data-set.zip"));
  const stopJob = createChange("Not stopped", () => sendRequest("DELETE", "/commissioning/job"));
  const startTraining = createChange("Not started", ({ minutes }) => postJson("/commissioning/training", { minutes: Number(minutes) }));
  const minutesInput = input({ name: "minutes", type: "number", min: 0.1, max: 1440, step: "any", value: DEFAULT_MINUTES, required: true });
  const controls = isEditor() ? [createField("Minutes", minutesInput), trainButton, selectButton] : [];

  function render(state) {
    const { job, frame_counts: counts } = state;
    const isRunning = job?.state === "running";
    const unfinishedCount = (counts.open ?? 0) + (counts.waiting ?? 0);
    trainButton.disabled = isRunning || Boolean(state.training_obstacle);
    trainButton.title = state.training_obstacle ?? "";
    trainButton.classList.toggle("primary", !unfinishedCount && (!state.readiness.model || state.is_model_outdated));
    selectButton.disabled = isRunning || !state.unused_frame_count;
    exportLink.hidden = !counts.labelled;
    setChildren(text,
      p({ class: "conclusion" }, isRunning && !unfinishedCount ? "Working. You can leave this page and come back." : describeNextStep(state, unfinishedCount)),
      createHint(`Round ${state.round_count}. Labelled: ${formatCount(counts.labelled ?? 0, "frame")}. Not yet selected: ${formatNumber(state.unused_frame_count)}. `,
        "Each training continues from the last; give the final one 10 minutes."));
    setChildren(outcome,
      isRunning && div({ class: "bar" }, progressBar, progressText, isEditor() && createActionButton("Stop", stopJob)),
      job && !isRunning && (job.state === "failed" ? createNotice(`It failed: ${job.message}`) : createHint(job.message)));
  }

  return {
    element: createPanel("Next step", text, createForm({ class: "filters commission-controls" }, startTraining, controls, exportLink), outcome),
    render,
    showProgress(job) {
      progressBar.value = job?.progress ?? 0;
      progressText.textContent = job?.message;
    },
  };
}
