// One coil: its grade, reasons, map and history, kept current.
import { buildUrl, getJson } from "../api.js";
import { createBadge, createHint, createLinkButton, createNotice, createPanel, setChildren, tags } from "../dom.js";
import { createAction, pollPage } from "../feedback.js";
import { formatNumber, formatPercent, formatTime } from "../format.js";
import { createHistoryTable, OverridePanel } from "./coil_decisions.js";
import { CoilMapPanel } from "./coil_map_panel.js";
import { createGradeBadge } from "./grades.js";

const { b, button, div, h2, p, small } = tags;
const POLL_INTERVAL_MS = 1000;

/** Rounds inward, so that a cut at the displayed positions excludes the defects. */
function formatCut(cut, unit) {
  if (!cut) return "–";
  const digits = unit === "m" ? 2 : 0;
  const roundWith = (round, value) => round(Number((value * 10 ** digits).toFixed(6))) / 10 ** digits;
  const [from, to] = [roundWith(Math.ceil, cut.from), roundWith(Math.floor, cut.to)];
  return to > from ? `${formatNumber(from, digits)} to ${formatNumber(to, digits)} ${unit}` : "–";
}

function createHeading(coil) {
  const createExportLink = (title, file) => createLinkButton(title, buildUrl(`/coils/${coil.id}/${file}`));
  const lastOverride = coil.overrides.at(-1);
  return [
    div({ class: "bar" }, h2({ class: "title" }, coil.coil, " ", createGradeBadge(coil)),
      div({ class: "bar" }, createLinkButton("Review its defects", `#review?coil=${coil.id}`, "primary"),
        createExportLink("Certificate", "certificate.pdf"), createLinkButton("Cut plan", `#reports?coil=${coil.id}`),
        createExportLink("Report", "report.html"), createExportLink("CSV", "defects.csv"), createExportLink("JSON", "coil.json"))),
    coil.stalled && createNotice("Its line stopped before this coil ended. The rest of the coil is not inspected."),
    coil.regrade_pending && createNotice("A review is not yet included in the grade and reasons below."),
    coil.notice && createNotice(coil.notice),
    lastOverride?.suspension && createNotice(`New evidence: ${lastOverride.why}`),
  ];
}

function formatMetadata([key, value]) {
  if (key === "width_mm" || key === "thickness_mm") return [key.slice(0, -"_mm".length), `${value} mm`];
  return [key, typeof value === "string" ? value : JSON.stringify(value)];
}

function createFacts(coil) {
  const scrapped = Object.entries(coil.welds ?? {}).filter(([, length]) => length).map(([end, length]) => `${length} m at the ${end}`);
  const facts = Object.entries({
    line: coil.line,
    started: formatTime(coil.started),
    length: `${formatNumber(coil.length, 1)} ${coil.units.along}`,
    coverage: formatPercent(coil.coverage),
    rules: coil.rules?.name ?? "–",
    "longest good length": formatCut(coil.cut, coil.units.along),
    ...scrapped.length > 0 && { "scrap at welds": scrapped.join(", ") },
  });
  return [...Object.entries(coil.metadata).map(formatMetadata), ...facts].map(([title, value]) => div({}, small({}, title), b({}, value)));
}

function createReasonsPanel(coil, mapPanel) {
  const createShowButton = (index) => button({
    onclick: createAction("Not shown", async () => mapPanel.showDefects(await getJson(`/coils/${coil.id}/reasons/${index}/defects`))),
  }, "Show");
  return createPanel(coil.by_rules ? "Reasons" : "Not graded yet",
    coil.reasons.map((reason, index) => p({}, createBadge(reason.grade), " ", reason.text, " ", reason.defects.length > 0 && createShowButton(index))),
    coil.by_rules && !coil.reasons.length && createHint("No rule is broken."),
    coil.periodic.map((series) => p({}, createBadge("repeats", "idle"),
      ` ${series.label} every ${formatNumber(series.pitch, 1)} ${coil.units.across}`,
      series.rolls.length > 0 && `; fits ${series.rolls.join(", ")}`)));
}

export async function showCoilPage(root, query, signal) {
  const path = `/coils/${Number(query.coil)}`;
  const [heading, facts, reasons, historyContainer] = [div({ class: "heading" }), div({ class: "facts" }), div(), div({ class: "history" })];
  const mapPanel = new CoilMapPanel(path, signal);
  const overridePanel = new OverridePanel(() => refreshNow());
  let renderedVersion = null;
  let requestCount = 0;

  async function refreshPage() {
    const requestNumber = ++requestCount;
    const { version, items: events } = await getJson(`${path}/history`);
    if (version === renderedVersion) return;
    const coil = await getJson(path);
    if (requestNumber !== requestCount) return;
    renderedVersion = version;
    setChildren(heading, createHeading(coil));
    setChildren(facts, createFacts(coil));
    setChildren(reasons, createReasonsPanel(coil, mapPanel));
    setChildren(historyContainer, createHistoryTable(coil, events, () => refreshNow()));
    overridePanel.update(coil);
    await mapPanel.update(coil);
  }

  await refreshPage();
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  setChildren(root, heading, createPanel(null, facts, mapPanel.element),
    div({ class: "columns" }, div({}, reasons, overridePanel.element), createPanel("Defect", mapPanel.detailElement)),
    createPanel("History", historyContainer));
}
