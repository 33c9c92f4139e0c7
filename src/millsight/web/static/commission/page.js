// Commission: the labelling loop, from unlabelled frames to a model in use.
import { getJson } from "../api.js";
import { createEmptyState, setChildren, tags } from "../dom.js";
import { createAction, pollPage } from "../feedback.js";
import { createCatalogue } from "./catalogue.js";
import { showFrameEditor } from "./frame_editor.js";
import { createGrids } from "./grids.js";
import { createImagingPanel, createReadinessPanel, createSuspectPanel } from "./reports.js";
import { createStepPanel } from "./step_panel.js";

const { code, div } = tags;
const POLL_INTERVAL_MS = 1500;

export async function showCommissionPage(root, query, signal) {
  let summary;
  try {
    summary = await getJson("/commissioning");
  } catch (error) {
    if (error.status !== 404) throw error;
    return setChildren(root, createEmptyState("No line is being commissioned",
      "To get a model from a directory of unlabelled frames, start the station with ", code({}, "millsight commission FRAMES"), "."));
  }
  if (query.frame) return showFrameEditor(root, query, summary, signal);

  /** Wraps a request that changes something, so that the page is refreshed after it. */
  const createChange = (failureTitle, request) => createAction(failureTitle, async (...values) => {
    await request(...values);
    await refreshNow();
  });
  const [stepPanel, catalogue, grids] = [createStepPanel(createChange), createCatalogue(createChange), createGrids(query.round, createChange)];
  const [readiness, suspects] = [div(), div()];
  const imaging = createImagingPanel(summary);
  const serializedValues = new Map();
  let latestRequestId = 0;

  /** A part is redrawn only when its values change, so that polling does not replace what the user is clicking. */
  function renderIfChanged(part, values, render) {
    const serialized = JSON.stringify(values);
    if (serializedValues.get(part) !== serialized) render();
    serializedValues.set(part, serialized);
  }

  async function refreshPage() {
    const requestId = ++latestRequestId;
    const state = await getJson("/commissioning");
    const frames = await getJson("/commissioning/frames", { round: query.round });
    if (requestId !== latestRequestId) return;
    const { job, classes } = state;
    stepPanel.showProgress(job);
    renderIfChanged(stepPanel, { ...state, job: job?.state === "running" || job }, () => stepPanel.render(state));
    renderIfChanged(catalogue, classes, () => catalogue.render(classes));
    renderIfChanged(grids, [frames, classes, state.round_count], () => grids.render(frames, classes, state.round_count));
    renderIfChanged(readiness, [state.readiness, state.is_model_outdated, state.is_model_in_use, job?.state],
      () => setChildren(readiness, createReadinessPanel(state, createChange)));
    renderIfChanged(suspects, state.suspects, () => setChildren(suspects, createSuspectPanel(state.suspects)));
  }

  await refreshPage();
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  setChildren(root, stepPanel.element, imaging, div({ class: "columns" }, catalogue.element, readiness), suspects, grids.elements);
}
