// The imaging check, the statement of readiness, and the labels that look wrong.
import { buildUrl, isAuthenticatedEditor, isEditor, postJson } from "../api.js";
import { createBadge, createHint, createNotice, createPanel, createTable, tags } from "../dom.js";
import { createActionButton } from "../feedback.js";
import { capitalize, formatCount } from "../format.js";
import { createSignInPrompt } from "../pages/sign_in.js";

const { a, b, code, details, div, img, li, p, span, summary, ul } = tags;
const FINDING_BADGE_KINDS = { ok: "ok", note: "idle", fix: "defect" };
const READINESS_BADGE_KINDS = { "no model": "idle", "not ready": "defect", "not yet shown": "review", ready: "ok" };

export function createImagingPanel({ imaging: findings, frame_counts: counts }) {
  const fixCount = findings.filter((finding) => finding.status === "fix").length;
  return details({ class: "panel imaging", open: fixCount > 0 && !counts.labelled },
    summary({}, b({}, "Imaging "), fixCount ? createBadge(`${formatCount(fixCount, "thing")} to fix`, "defect") : createBadge("nothing to fix", "ok")),
    findings.map(({ topic, status, message, examples }) => p({},
      createBadge(status, FINDING_BADGE_KINDS[status]),
      span({}, b({}, `${capitalize(topic)}. `), message, examples.length > 0 && ` See ${examples.join(", ")}.`))));
}

function formatRate({ count, total, interval: [lower, upper] }) {
  if (!total) return ["0 of 0", "–", "–"];
  return [`${count} of ${total}`, `${Math.round(100 * count / total)} %`, `${Math.floor(100 * lower)} to ${Math.ceil(100 * upper)} %`];
}

async function promoteModel(model) {
  try {
    await postJson("/commissioning/promotion", { model });
  } catch (error) {
    if (error.status !== 409) throw error;
    if (confirm(`${error.message}\n\nUse the model anyway?`)) await postJson("/commissioning/promotion", { model, despite_concerns: true });
  }
}

/** `state` is the response of GET /commissioning. `createChange` wraps a request, as in page.js. */
export function createReadinessPanel(state, createChange) {
  const { verdict, advice, model, recall, false_alarms: falseAlarms, recall_by_class: recallByClass } = state.readiness;
  const title = ["Readiness ", createBadge(verdict, READINESS_BADGE_KINDS[verdict])];
  if (!model) return createPanel(title, createHint("After each training, the model is measured here on random frames that it never learns from."));
  const addRandomFrames = createChange("Not selected", () => postJson("/commissioning/rounds", { strategy: "readiness" }));
  const disabled = state.job?.state === "running";
  return createPanel(title,
    createTable(["random frames", "count", "rate", "95 % interval"], [
      [b({}, "False alarms"), ...formatRate(falseAlarms)],
      [b({}, "Defective found"), ...formatRate(recall)],
      ...Object.entries(recallByClass).map(([name, rate]) => [name, ...formatRate(rate)]),
    ]),
    ul({ class: "advice" }, advice.map((sentence) => li({}, sentence))),
    state.is_model_outdated && createNotice("Labels or classes have changed since this model was trained."),
    div({ class: "filters" },
      isEditor() && createActionButton("Add random frames", addRandomFrames, { disabled }),
      state.is_model_in_use ? createBadge("in use", "ok") : isAuthenticatedEditor()
        && createActionButton("Use this model", createChange("Not promoted", () => promoteModel(model)), { disabled, class: verdict === "ready" && "primary" })),
    !state.is_model_in_use && createSignInPrompt("use this model at the station and on its lines"),
    createHint("The model is in ", code({}, state.model_directory), "."));
}

export function createSuspectPanel(suspects) {
  return suspects.length > 0 && details({ class: "panel" },
    summary({}, b({}, "Labels that look wrong "), createBadge(String(suspects.length), "review")),
    createHint("Open each, correct it if the model is right, and save it either way."),
    div({ class: "frame-grid wide" }, suspects.map(({ frame_id: frameId, name, message }) =>
      a({ class: "suspect", href: `#commission?frame=${frameId}&list=suspects` },
        img({ src: buildUrl(`/commissioning/frames/${frameId}/view`, { side: 800 }), alt: name, loading: "lazy" }), message))));
}
