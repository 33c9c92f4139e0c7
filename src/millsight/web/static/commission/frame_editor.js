// One frame of a commissioning, in the Review page's editor.
import { encodeQuery, getJson, isEditor, postJson } from "../api.js";
import { createHint, createLinkButton, createNotice, createPanel, createSelect, setChildren, tags } from "../dom.js";
import { createSwatch } from "../report_drawing.js";
import { ClassPanel } from "../review/class_panel.js";
import { discardDraft } from "../review/draft.js";
import { createCommands, createStageContent } from "../review/page.js";
import { ReviewSession } from "../review/session.js";
import { bindShortcuts, createShortcutList } from "../review/shortcuts.js";
import { createToolbars } from "../review/toolbars.js";
import { groupByCluster, UNLABELLED_NAME } from "./grids.js";

const { button, div, h2, p, span } = tags;

/** What a `ReviewSession` needs of its queue, over a fixed list of frames. After the last, it calls `onEnd`. */
class FrameQueue {
  index = 0;

  constructor(frameIds, onEnd) {
    this.entries = frameIds.map((id) => ({ path: `/commissioning/frames/${id}` }));
    this.onEnd = onEnd;
  }

  get currentEntry() {
    return this.entries[this.index];
  }

  findNextIndex() {
    return this.index + 1;
  }

  markCurrentSkipped() {}

  async load() {
    this.entries = [];
    this.onEnd();
  }

  async saveReview({ path }, version, objects) {
    const review = await postJson(`${path}/review`, { objects, based_on: version });
    discardDraft(path);
    return review;
  }
}

async function listFrameIds(query, summary) {
  if (query.list === "suspects") return summary.suspects.map((suspect) => suspect.frame_id);
  return groupByCluster(await getJson("/commissioning/frames", { round: query.round })).flat().map((frame) => frame.id);
}

function createBoxList({ draft, settings }, classNames, commands, render) {
  if (!draft) return null;
  const selectObject = (object) => {
    draft.selectedObject = object;
    render();
  };
  const onchange = ({ target }) => {
    target.blur();
    commands.relabel(target.value);
  };
  const selectedLabel = draft.selectedObject?.label;
  return [
    draft.target.reason && createNotice(draft.target.reason),
    div({ class: "boxes" }, draft.objects.map((object) =>
      button({ "aria-current": String(object === draft.selectedObject), onclick: () => selectObject(object) },
        createSwatch(object.label), object.label === UNLABELLED_NAME ? "? candidate" : object.label))),
    !draft.objects.length && p({}, "No box: clean metal."),
    !settings.isReadOnly && selectedLabel
      && createSelect({ "aria-label": "Class of the selected box", onchange }, [...new Set([...classNames, selectedLabel])], selectedLabel),
    draft.objects.some((object) => object.label === UNLABELLED_NAME)
      && createHint("Give each candidate a class, or delete it. Until then the frame is not used."),
  ];
}

/** Opens `query.frame`, and goes on through its list. `summary` is the response of GET /commissioning. */
export async function showFrameEditor(root, query, summary, signal) {
  const gridAddress = `#commission?${encodeQuery({ round: query.round })}`;
  const listedIds = await listFrameIds(query, summary);
  const frameIds = listedIds.includes(query.frame) ? listedIds : [query.frame];
  const classNames = summary.classes.map((entry) => entry.name);
  const [heading, stage, boxList] = [div({ class: "stage-heading" }), div({ class: "stage" }), div({ class: "box-list" })];
  const session = new ReviewSession(null, classNames[0] ?? "defect", render, signal);
  const queue = new FrameQueue(frameIds, () => {
    if (!signal.aborted) location.hash = gridAddress;
  });
  Object.assign(session, { queue });
  const classPanel = new ClassPanel(classNames, session.settings, render);
  classPanel.element.querySelector(".class-form button").remove();  // The catalogue deletes classes.
  const commands = { ...createCommands(session, classPanel, stage), confirmGroup: null };
  const toolbars = createToolbars(session, commands);

  function render() {
    const content = createStageContent(session);
    if (stage.firstChild !== content) setChildren(stage, content);
    stage.inert = session.isBusy;
    session.editor?.render();
    const name = session.draft?.target.name;
    setChildren(heading, name && [h2({ title: name }, name), span({}, `${queue.index + 1} of ${frameIds.length}`)]);
    setChildren(boxList, createBoxList(session, classPanel.names, commands, render));
    classPanel.render();
    toolbars.update();
  }

  /** @type {HTMLElement} */ (document.activeElement).blur();
  setChildren(root, div({ class: "review-page frame-editor", onmousedown: (event) => event.target.closest("button") && event.preventDefault() },
    div({ class: "workspace" }, heading, stage, toolbars.elements),
    div({ class: "object-panels" },
      createPanel("Boxes", boxList, createLinkButton("Back to the grid", gridAddress)),
      isEditor() && [classPanel.element, div({ class: "keyboard-only" }, createPanel(null, createShortcutList(["G"])))])));
  new ResizeObserver(() => session.editor?.render()).observe(stage);
  bindShortcuts(commands, signal);
  await session.openIndex(frameIds.indexOf(query.frame));
}
