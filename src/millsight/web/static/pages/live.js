// Live: a summary of all lines that is legible across a room, then each line in detail.
import { buildUrl, getJson, isAuthenticatedEditor, postJson } from "../api.js";
import { createEmptyState, createHint, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, pollPage } from "../feedback.js";
import { formatNumber, formatPercent, formatTime } from "../format.js";
import { mountCoilMap } from "../report_drawing.js";
import { createTargetThumbnail } from "../shapes.js";
import { createSignInPrompt } from "./sign_in.js";

const { a, b, code, div, h2, img, p, section, small, span, svg } = tags;
const POLL_INTERVAL_MS = 500;
const MAP_INTERVAL_MS = 2000;

function getLineStatus(line) {
  const since = formatTime(line.updated);
  if (line.state === "silent") return { kind: "defect", title: "NOT INSPECTING", detail: `No status since ${since}` };
  if (line.state === "starting") return { kind: "idle", title: "STARTING", detail: `since ${since}` };
  if (line.state !== "running") return { kind: "idle", title: "STOPPED", detail: `since ${since}` };
  const newAlarm = line.alarms.find((alarm) => !alarm.acknowledged);
  if (newAlarm) return { kind: "hold", title: "ALARM", detail: newAlarm.message };
  if (line.alarms.length) return { kind: "hold", title: "ACKNOWLEDGED", detail: line.alarms[0].message };
  if (line.speed === 0) return { kind: "ok", title: "STRIP AT REST", detail: line.coil?.name };
  return { kind: "ok", title: "INSPECTING", detail: line.coil?.name };
}

function createSummaryTile(line) {
  const { kind, title, detail } = getLineStatus(line);
  return div({ class: `line-status ${kind}` }, span({}, line.name), b({}, title), small({}, detail));
}

function createAlarmRow(alarm) {
  const acknowledge = createAction("Not acknowledged", () => postJson(`/alarms/${alarm.id}/acknowledgement`));
  if (alarm.acknowledged) {
    return p({ class: "acknowledged" }, span({}, alarm.message), small({}, `${alarm.acknowledged_by}, ${formatTime(alarm.acknowledged)}`));
  }
  return p({}, span({}, alarm.message), isAuthenticatedEditor() && createActionButton("Acknowledge", acknowledge));
}

const createMetricTile = (title, value, unit, kind = "") => div({ class: `metric ${kind}` }, title, b({}, value), small({}, unit));

async function createDefectCard(defect, units) {
  // The crop may have been pruned since the line's state was read.
  const target = defect.has_crop ? await getJson(`/defects/${defect.id}/review`).catch(() => null) : null;
  const position = formatNumber(defect.along[0], units.along === "m" ? 1 : 0);
  return a({ href: target && `#review?defect=${defect.id}` }, target ? createTargetThumbnail(target) : svg({ class: "view" }),
    b({}, defect.correction?.label ?? defect.label), `${position} ${units.along}, ${defect.face}`);
}

class LinePanel {
  #title = h2();
  #alarms = div({ class: "alarms" });
  #metrics = div({ class: "metrics" });
  #mapContainer = div({ class: "map" });
  #latestDefects = div({ class: "latest" });
  #stripImage = img({ class: "live-strip", alt: "The latest strip", hidden: true });
  #notice = createHint();
  #cardsByDefectId = new Map();
  #renderedAlarms = "";
  #map = null;
  #mappedCoilId = null;
  #mapUpdateTime = 0;
  element = section({ class: "line" }, this.#title, this.#alarms, this.#metrics,
    div({ class: "line-views" }, this.#stripImage, this.#mapContainer, this.#latestDefects), this.#notice);

  async update(line) {
    const { coil, last_graded: lastGraded } = line;
    this.#title.textContent = coil ? `${line.name}: ${[coil.name, coil.product, coil.metadata.customer].filter(Boolean).join(", ")}` : line.name;
    this.#updateAlarms(line.alarms);
    setChildren(this.#metrics,
      createMetricTile("Position", formatNumber(line.position, line.position < 100 ? 1 : 0), coil?.units.along),
      line.speed != null && createMetricTile("Speed", formatNumber(line.speed), "m/min"),
      createMetricTile("Rate", formatNumber(line.state === "running" ? line.rate : null), "megapixels a second"),
      createMetricTile("Coverage", formatPercent(line.coverage), "of this coil", line.coverage < 1 ? "hold" : ""),
      createMetricTile("Defects", formatNumber(coil?.defects), "on this coil"),
      createMetricTile("Last grade", lastGraded?.grade ?? "–",
        lastGraded && a({ href: `#coils?coil=${lastGraded.id}` }, lastGraded.name), lastGraded?.grade));
    const stripUrl = buildUrl("/lines/view", { line: line.name, at: line.updated });
    if (line.has_picture && this.#stripImage.getAttribute("src") !== stripUrl) {
      Object.assign(this.#stripImage, { src: stripUrl, hidden: false });
    }
    if (coil && Date.now() - this.#mapUpdateTime > MAP_INTERVAL_MS) await this.#updateMap(coil.id);
    await this.#updateDefectCards(line);
  }

  /** A button that is replaced between the press and the release would lose the click. */
  #updateAlarms(alarms) {
    if (JSON.stringify(alarms) === this.#renderedAlarms) return;
    this.#renderedAlarms = JSON.stringify(alarms);
    setChildren(this.#alarms, alarms.map(createAlarmRow), alarms.some((alarm) => !alarm.acknowledged) && createSignInPrompt("acknowledge an alarm"));
  }

  async #updateMap(coilId) {
    this.#mapUpdateTime = Date.now();
    const coil = await getJson(`/coils/${coilId}`);
    this.#mappedCoilId = coilId;
    this.#map ??= mountCoilMap(this.#mapContainer, coil, () => { location.hash = `#coils?coil=${this.#mappedCoilId}`; });
    this.#map.update(coil);
    this.#notice.textContent = coil.notice ?? "";
  }

  async #updateDefectCards({ defects: reportedDefects, coil }) {
    const defects = reportedDefects.filter((defect) => !defect.correction?.dismissed);
    if (String([...this.#cardsByDefectId.keys()]) === String(defects.map((defect) => defect.id))) return;
    const cards = await Promise.all(defects.map((defect) => this.#cardsByDefectId.get(defect.id) ?? createDefectCard(defect, coil.units)));
    this.#cardsByDefectId = new Map(defects.map((defect, index) => [defect.id, cards[index]]));
    setChildren(this.#latestDefects, cards);
  }
}

export function showLivePage(root, _query, signal) {
  const panelsByName = new Map();
  const [summary, details] = [div({ class: "line-summary" }), div()];

  async function refreshPage() {
    const lines = await getJson("/lines");
    setChildren(summary, lines.map(createSummaryTile));
    if (!lines.length) {
      setChildren(details, createEmptyState("No line has run yet", "Start ", code({}, "millsight line"), " with this station's store, and it appears here."));
    }
    const newLines = lines.filter((line) => !panelsByName.has(line.name));
    for (const line of newLines) panelsByName.set(line.name, new LinePanel());
    if (newLines.length) {
      lines.sort((first, second) => second.updated.localeCompare(first.updated));
      setChildren(details, lines.map((line) => panelsByName.get(line.name).element));
    }
    await Promise.all(lines.map((line) => panelsByName.get(line.name).update(line)));
  }

  setChildren(root, summary, details);
  pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
}
