// A coil's map with its class filter, and the details of the selected defect.
import { getJson, sleep } from "../api.js";
import { createHint, createLinkButton, setChildren, tags } from "../dom.js";
import { createAction } from "../feedback.js";
import { formatNumber } from "../format.js";
import { createSwatch, describeDefectSize, describeUninspectedSpan, mountCoilMap } from "../report_drawing.js";
import { createTargetThumbnail } from "../shapes.js";

const { button, details, div, h3, input, label, li, p, summary, ul } = tags;
const RANGE_POLL_INTERVAL_MS = 300;
const MAX_LISTED_SPANS = 200;
// A defect that the subsampled map omits is shown in a range of this fraction of the coil.
const CLOSE_UP_FRACTION = 0.001;

function createSpanList(coil) {
  const spans = coil.uninspected;
  return [
    summary({}, `Uninspected spans: ${formatNumber(spans.length)}`),
    ul({}, spans.slice(0, MAX_LISTED_SPANS).map((span) => li({}, `${describeUninspectedSpan(span, coil)} (${span.face} face)`))),
    spans.length > MAX_LISTED_SPANS && createHint("The JSON export has the rest."),
  ];
}

export class CoilMapPanel {
  #mapContainer = div();
  #legend = p({ class: "chips" });
  #subsamplingHint = createHint();
  #spanList = details();
  #stepper = div({ class: "bar stepper" });
  #selection = div({ class: "selected-defect" }, createHint("Click a defect on the map. The wheel zooms; drag to move."));
  #hiddenLabels = new Set();
  #path;
  #map = null;
  #coil = null;
  #drawnDefects = [];
  #loadedRange = null;
  #requestCount = 0;
  #selectedId = null;
  element = div({}, this.#mapContainer, this.#legend, this.#subsamplingHint, this.#spanList);
  detailElement = div({}, this.#stepper, this.#selection);

  /** `path` is the coil's path in the API. */
  constructor(path, signal) {
    this.#path = path;
    this.#followRange(signal);
  }

  async update(coil) {
    const isFirstUpdate = !this.#map;
    this.#coil = coil;
    this.#map ??= mountCoilMap(this.#mapContainer, coil,
      (defect) => this.#showDetails(defect), (defect) => !this.#hiddenLabels.has(defect.label));
    const labels = [...new Set(coil.defects.map((defect) => defect.label))].sort();
    setChildren(this.#legend, labels.map((name) => label({},
      input({ type: "checkbox", checked: !this.#hiddenLabels.has(name), onchange: () => this.#toggleLabel(name) }), createSwatch(name), name)));
    setChildren(this.#spanList, createSpanList(coil));
    this.#spanList.hidden = !coil.uninspected.length;
    this.#draw(coil);
    this.#loadedRange = String(this.#map.getRange());
    if (!isFirstUpdate && coil.one_in > 1) await this.#loadRange();
  }

  /** Selects the defect at `index` of `defectIds`, and offers the others. */
  async showDefects(defectIds, index = 0) {
    const createStepButton = (title, targetIndex) => button({
      disabled: !(targetIndex in defectIds),
      onclick: createAction("Not shown", () => this.showDefects(defectIds, targetIndex)),
    }, title);
    const id = this.#selectedId = defectIds[index];
    if (!this.#drawnDefects.some((defect) => defect.id === id)) {
      const { along } = await this.#fetchStoredDefect(id);
      const margin = CLOSE_UP_FRACTION * this.#coil.length / 2;
      this.#map.showRange(along[0] - margin, along[0] + margin);
      await this.#loadRange();
    }
    this.#map.selectDefect(id);
    setChildren(this.#stepper, createStepButton("Previous", index - 1),
      `${formatNumber(index + 1)} of ${formatNumber(defectIds.length)}`, createStepButton("Next", index + 1));
  }

  #toggleLabel(name) {
    if (!this.#hiddenLabels.delete(name)) this.#hiddenLabels.add(name);
    this.#map.update();
  }

  #draw(coil) {
    this.#map.update(coil);
    this.#drawnDefects = coil.defects;
    this.#subsamplingHint.textContent =
      coil.one_in > 1 ? `One defect in ${formatNumber(coil.one_in)} is drawn and counted here. Zoom in to see all.` : "";
  }

  async #loadRange() {
    const requestNumber = ++this.#requestCount;
    const [start, end] = this.#map.getRange();
    this.#loadedRange = String([start, end]);
    const coil = await getJson(this.#path, { start, end, include: this.#selectedId });
    if (requestNumber === this.#requestCount) this.#draw(coil);
  }

  /** A large coil is subsampled, so each new range is loaded in more detail. */
  async #followRange(signal) {
    const loadRange = createAction("The map is out of date", () => this.#loadRange());
    while (!signal.aborted) {
      if (this.#coil?.one_in > 1 && this.#loadedRange !== String(this.#map.getRange())) await loadRange();
      await sleep(RANGE_POLL_INTERVAL_MS);
    }
  }

  async #fetchStoredDefect(number) {
    return (await getJson("/defects", { coil: this.#coil.id, number })).items[0];
  }

  async #showDetails(defect) {
    const { id: coilId, units } = this.#coil;
    this.#selectedId = defect.id;
    setChildren(this.#stepper);
    const storedDefect = await this.#fetchStoredDefect(defect.id);
    const target = storedDefect.has_crop && await getJson(`/defects/${storedDefect.id}/review`);
    if (this.#selectedId !== defect.id) return;
    setChildren(this.#selection, target ? createTargetThumbnail(target) : createHint("Its image is not kept."), div({},
      h3({}, createSwatch(defect.label), defect.label),
      p({}, `${formatNumber(defect.along[0], 2)} ${units.along} from the head, `,
        `${formatNumber(defect.across[0])} ${units.across} from the edge, ${defect.face} face`),
      p({}, describeDefectSize(defect, this.#coil)),
      createHint(defect.id < 0 ? "Added in review." : `Model ${storedDefect.model} said ${storedDefect.label}, ${storedDefect.score.toFixed(2)}.`),
      target && createLinkButton("Review", `#review?coil=${coilId}&defect=${storedDefect.id}`)));
  }
}
