// Where the shadow model and the model in use disagree.
import { isAuthenticatedEditor } from "../api.js";
import { createBadge, createHint, createNotice, createTable, tags } from "../dom.js";
import { createActionButton } from "../feedback.js";
import { formatCount, formatNumber } from "../format.js";
import { createCardView } from "../report_drawing.js";

const { div, figcaption, figure, h2, h3, p, section } = tags;

function createVerdictTable(counts) {
  const verdicts = ["ok", "defect", "review"];
  const sumCounts = (inUse, shadow) => counts.filter((row) => row.in_use === inUse && row.shadow === shadow).reduce((sum, row) => sum + row.count, 0);
  return createTable(["in use", ...verdicts.map((verdict) => `shadow: ${verdict}`)],
    verdicts.map((inUse) => [inUse, ...verdicts.map((shadow) => formatNumber(sumCounts(inUse, shadow)))]));
}

function createSide(title, card) {
  const view = createCardView({ ...card.drawing, link: card.link }, true);
  view.style.aspectRatio = "auto";
  view.style.maxHeight = "220px";
  return figure({ style: "margin: 0 0 6px" }, figcaption({}, `${title}: `, createBadge(card.verdict), " ", card.label), view);
}

function createDisagreement({ in_use: inUse, shadow }) {
  return div({}, h3({ style: "overflow-wrap: anywhere" }, inUse.source),
    div({ class: "columns" }, createSide("In use", inUse), createSide("Shadow", shadow)));
}

export function createShadowPanel(shadow, title, stop) {
  const conclusion = shadow.compared
    ? `It disagrees with the model in use on ${formatNumber(shadow.disagreed)} of ${formatCount(shadow.compared, "upload")}.`
    : "No upload has been compared yet.";
  return section({ class: "panel shadow" },
    div({ class: "bar" }, h2({}, `In shadow: ${title}`), isAuthenticatedEditor() && createActionButton("Stop the shadow", stop)),
    createHint("It inspects uploads after they are answered, and never changes a verdict. Another class counts as a disagreement too."),
    shadow.error && createNotice(`The shadow model is failing: ${shadow.error}`),
    p({ class: "conclusion" }, conclusion),
    shadow.concerns.map((concern) => createNotice(concern)),
    shadow.compared > 0 && createVerdictTable(shadow.verdicts),
    shadow.disagreements.map(createDisagreement));
}
