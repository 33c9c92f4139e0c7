// The grids of candidates and of frames, clustered by appearance and labelled in bulk.
import { buildUrl, encodeQuery, isEditor, postJson } from "../api.js";
import { createBadge, createHint, createPanel, createSelect, setChildren, tags } from "../dom.js";
import { createActionButton } from "../feedback.js";
import { formatCount } from "../format.js";
import { createSwatch } from "../report_drawing.js";
import { createThumbnail } from "../shapes.js";

const { a, button, div, h3, input, label, section, small, span } = tags;
export const UNLABELLED_NAME = "?";
const MIN_WIDE_ASPECT_RATIO = 2.5;
const REASON_TEXTS = {
  uncertain: "the model cannot decide", alarm: "a new kind of alarm", unusual: "may show a defect", surface: "a surface type", random: "random",
};
const STATUS_BADGES = { waiting: ["label its candidates", "review"], labelled: ["labelled", "ok"], "set aside": ["set aside", "idle"] };

/** Returns the clusters of `items`, the largest first. */
export function groupByCluster(items) {
  const clusters = new Map();
  for (const item of items) {
    const key = `${item.round} ${item.cluster}`;
    clusters.set(key, [...clusters.get(key) ?? [], item]);
  }
  return [...clusters.values()].sort((first, second) => second.length - first.length);
}

/** Clusters of items with a checkbox each, over a bar of actions for the selected ones. */
class SelectionGrid {
  #selectedIds = new Set();
  #clusterList = div({ class: "clusters" });
  #actionBar = div({ class: "bulk-actions" });
  #countText = span();
  #itemCount = 0;

  constructor(title, instructions) {
    this.element = createPanel(title, createHint(instructions), this.#clusterList, this.#actionBar);
  }

  /** `describeItem` gives an item's `name`, `view` and `caption`. `actions` are the bar's controls. */
  render(items, clusterNoun, gridClass, describeItem, actions) {
    this.#selectedIds = new Set(items.map((item) => item.id).filter((id) => this.#selectedIds.has(id)));
    const createCell = (item) => {
      const { name, view, caption } = describeItem(item);
      const onchange = ({ target }) => this.#select([item.id], target.checked);
      return div({ class: "cell" }, label({ title: name }, input({ type: "checkbox", "aria-label": name, value: item.id, disabled: !isEditor(), onchange }), view), caption);
    };
    const createToggle = (title, members) => isEditor() && button({
      onclick: () => this.#select(members.map((item) => item.id), !members.every((item) => this.#selectedIds.has(item.id))),
    }, title);
    this.#itemCount = items.length;
    setChildren(this.#clusterList, !items.length && createHint("Nothing is left to do here."),
      groupByCluster(items).map((members, index) => section({ class: "cluster" },
        div({ class: "bar" }, h3({}, `${clusterNoun} ${index + 1}`), createToggle(`Select ${members.length}`, members)),
        div({ class: gridClass }, members.map(createCell)))));
    this.#actionBar.hidden = !items.length || !isEditor();
    setChildren(this.#actionBar, this.#countText, createToggle("Select all", items), span({ class: "actions" }, actions));
    this.#select([], true);
  }

  /** Sends the selected ids with `values` to `path`, and clears the selection. */
  async submit(path, values) {
    await postJson(path, { ids: [...this.#selectedIds], ...values });
    this.#select([...this.#selectedIds], false);
  }

  #select(ids, isSelected) {
    for (const id of ids) this.#selectedIds[isSelected ? "add" : "delete"](id);
    const selectedValues = new Set([...this.#selectedIds].map(String));
    for (const checkbox of this.#clusterList.querySelectorAll("input")) checkbox.checked = selectedValues.has(checkbox.value);
    for (const control of this.#actionBar.querySelectorAll(".actions > *")) control.disabled = !selectedValues.size;
    this.#countText.textContent = `${selectedValues.size} of ${this.#itemCount}`;
  }
}

function describeCandidate({ id, frame, box, window: [left, top, right, bottom], label: className, is_dismissed: isDismissed }) {
  const object = { label: className ?? UNLABELLED_NAME, box: box.map((value, index) => value - (index % 2 ? top : left)) };
  return {
    name: `Candidate ${id} in ${frame.name}`,
    view: createThumbnail(buildUrl(`/commissioning/frames/${frame.id}/view`, { region: id, side: 256 }), [right - left, bottom - top], [object]),
    caption: (className || isDismissed) && small({}, className ?? "no defect"),
  };
}

function describeFrame({ id, name, width, height, regions, reason, status }, round) {
  const objects = regions.filter((region) => !region.is_dismissed).map(({ label: className, box }) => ({ label: className ?? UNLABELLED_NAME, box }));
  const view = createThumbnail(buildUrl(`/commissioning/frames/${id}/view`, { side: width > MIN_WIDE_ASPECT_RATIO * height ? 1600 : 640 }), [width, height], objects);
  view.style.aspectRatio = `${width} / ${height}`;
  const candidateCount = objects.filter((object) => object.label === UNLABELLED_NAME).length;
  const classNames = [...new Set(regions.map((region) => region.label).filter(Boolean))];
  return {
    name,
    view,
    caption: div({ class: "caption" },
      a({ href: `#commission?${encodeQuery({ frame: id, round })}`, "aria-label": `Edit ${name}` }, "Edit"),
      classNames.map((className) => span({}, createSwatch(className), className)),
      candidateCount > 0 && span({}, formatCount(candidateCount, "candidate")),
      status in STATUS_BADGES && createBadge(STATUS_BADGES[status][0], STATUS_BADGES[status][1]),
      small({}, `${name}, ${REASON_TEXTS[reason]}`)),
  };
}

/** Shows all of `round`, or without one what is unfinished. `createChange` wraps a request, as in page.js. */
export function createGrids(round, createChange) {
  const viewBar = div({ class: "filters view-bar" });
  const candidateGrid = new SelectionGrid("1. Candidates", "These marks may be defects. Select those of one kind, and give them a class or No defect.");
  const frameGrid = new SelectionGrid("2. Frames, by surface type",
    "Look for defects that have no box, and use Edit to draw them. Confirm the other frames. A frame is used only once it is confirmed and all its candidates are labelled.");
  const labelCandidates = createChange("Not saved", (className) => candidateGrid.submit("/commissioning/candidate-labels", { label: className }));
  const labelFrames = createChange("Not saved", (values) => frameGrid.submit("/commissioning/frame-labels", values));

  function render(frames, classes, roundCount) {
    const classNames = classes.map((entry) => entry.name);
    const roundChoices = Array.from({ length: roundCount }, (_, index) => [String(index + 1), `All of round ${index + 1}`]);
    const showRound = ({ target }) => { location.hash = `#commission?${encodeQuery({ round: target.value })}`; };
    setChildren(viewBar, createSelect({ "aria-label": "Frames to show", onchange: showRound }, [["", "What is left to label"], ...roundChoices], round ?? ""));
    const candidates = frames.flatMap((frame) => frame.regions.map((region) => ({ ...region, frame, round: frame.round })))
      .filter((region) => round || !(region.label || region.is_dismissed));
    candidateGrid.render(candidates, "Group", "candidate-grid", describeCandidate, [
      createActionButton("No defect", () => labelCandidates(null)),
      classNames.map((name) => createActionButton([createSwatch(name), name], () => labelCandidates(name))),
    ]);
    const isWide = frames.some((frame) => frame.width > MIN_WIDE_ASPECT_RATIO * frame.height);
    const labelSurface = ({ target }) => {
      labelFrames({ label: target.value });
      target.value = "";
    };
    frameGrid.render(frames, "Surface", `frame-grid${isWide ? " wide" : ""}`, (frame) => describeFrame(frame, round), [
      createActionButton("Confirm as shown", () => labelFrames({}), { class: "primary" }),
      classNames.length > 0 && createSelect({ "aria-label": "Class of the whole surface", onchange: labelSurface }, [["", "Whole surface is…"], ...classNames]),
      createActionButton("Set aside", () => labelFrames({ set_aside: true })),
    ]);
  }

  return { elements: [viewBar, candidateGrid.element, frameGrid.element], render };
}
