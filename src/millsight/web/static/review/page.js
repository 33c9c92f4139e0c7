// Review: one image with its controls, beside the queue, the boxes and the classes.
import { buildUrl, getJson, isEditor } from "../api.js";
import { createBadge, createEmptyState, createHint, createLinkButton, createPanel, createSelect, setChildren, tags } from "../dom.js";
import { createActionButton } from "../feedback.js";
import { formatTime } from "../format.js";
import { createSignInPrompt } from "../pages/sign_in.js";
import { createSwatch } from "../report_drawing.js";
import { ClassPanel } from "./class_panel.js";
import { ReviewSession } from "./session.js";
import { bindShortcuts, createShortcutList } from "./shortcuts.js";
import { createToolbars } from "./toolbars.js";

const { a, button, div, h2, p } = tags;
const ZOOM_FACTOR = 1.5;

export function createCommands(session, classPanel, stage) {
  const relabel = (label) => session.edit(({ selectedObject }) => {
    if (selectedObject && label) selectedObject.label = label;
  });
  const zoom = (factor) => {
    session.editor?.viewport.zoomAtCenter(factor);
    session.editor?.render();
  };
  return {
    save: () => session.save(session.draft?.objects),
    saveClean: () => session.save([]),
    setAside: () => session.save(null),
    confirmGroup: () => session.confirmGroup(),
    skip: () => session.skip(),
    goBack: () => session.openIndex(session.queue.index - 1),
    undo: () => session.edit((draft) => draft.undo()),
    deleteBox: () => session.edit((draft) => draft.removeSelected()),
    selectNextBox: () => session.edit((draft) => draft.selectNext()),
    addBox: () => session.edit((_, editor) => editor.addCenteredBox()),
    nudgeBox: (direction, isResizing) => session.edit((_, editor) => editor.nudgeSelected(direction, isResizing)),
    selectTool: (tool) => session.edit(() => { session.settings.tool = tool; }),
    relabel,
    relabelByIndex: (index) => relabel(classPanel.names[index]),
    selectClassByIndex: (index) => classPanel.selectClass(classPanel.names[index]),
    findClass: () => classPanel.nameInput.focus(),
    toggleBoxes: () => stage.classList.toggle("without-boxes"),
    zoomIn: () => zoom(ZOOM_FACTOR),
    zoomOut: () => zoom(1 / ZOOM_FACTOR),
  };
}

function createStateBadge({ draft, latestReview, queue }) {
  if (draft.isModified) return createBadge("unsaved edits", "idle");
  if (latestReview) return createBadge(`${latestReview.objects ? "reviewed" : "set aside"} by ${latestReview.who}, ${formatTime(latestReview.time)}`, "ok");
  return queue.currentEntry?.why ? createBadge(queue.currentEntry.why, "review") : null;
}

function createHeading(session) {
  if (!session.draft) return null;
  const { name, coil } = session.draft.target;
  return [
    h2({ title: name }, coil ? a({ href: `#coils?coil=${coil}` }, name) : name),
    session.settings.isReadOnly && createSignInPrompt("review it"),
    createStateBadge(session),
  ];
}

export function createStageContent(session) {
  if (session.editor) return session.editor.element;
  if (session.loadError) {
    return createEmptyState("This image cannot be shown", session.loadError, " ", button({ onclick: () => session.openIndex(session.queue.index) }, "Retry"));
  }
  if (session.isBusy) return createHint("Loading…");
  return createEmptyState("Nothing waits for review", "Images from Inspect, and defects from the line, are queued here.");
}

function createBoxList(session, classNames, commands, render) {
  const { draft, settings, latestReview } = session;
  if (!draft) return null;
  const { found: detections, reason } = draft.target;
  const createBoxButton = (object) => button({
    "aria-current": String(object === draft.selectedObject),
    onclick: () => {
      draft.selectedObject = object;
      render();
    },
  }, createSwatch(object.label), object.label);
  const selectedLabel = draft.selectedObject?.label;
  const onchange = ({ target }) => {
    target.blur();
    commands.relabel(target.value);
  };
  return [
    div({ class: "boxes" }, draft.objects.map(createBoxButton)),
    !draft.objects.length && p({}, "No box: clean metal."),
    !settings.isReadOnly && selectedLabel
      && createSelect({ "aria-label": "Class of the selected box", onchange }, [...new Set([...classNames, selectedLabel])], selectedLabel),
    createHint("The model said: ", detections.map(({ label, score }) => `${label} ${score.toFixed(2)}`).join(", ") || reason || "nothing found"),
    !settings.isReadOnly && div({ class: "bar" },
      detections.length > 0 && button({ onclick: () => session.edit(() => draft.restoreModelObjects()) }, "Use the model's boxes"),
      latestReview?.can_undo && createActionButton("Undo the saved review", () => session.undoLatestReview(), { disabled: !session.canDecide })),
  ];
}

export async function showReviewPage(root, query, signal) {
  const classNames = await getJson("/classes");
  const [heading, stage, boxList] = [div({ class: "stage-heading" }), div({ class: "stage" }), div({ class: "box-list" })];
  const session = new ReviewSession(query.coil, classNames[0] ?? "defect", render, signal);
  const classPanel = new ClassPanel(classNames, session.settings, render);
  const commands = createCommands(session, classPanel, stage);
  const toolbars = createToolbars(session, commands);

  function render() {
    const content = createStageContent(session);
    if (stage.firstChild !== content) setChildren(stage, content);
    stage.inert = session.isBusy;  // An edit made during a save would be lost.
    session.editor?.render();
    setChildren(heading, createHeading(session));
    setChildren(boxList, createBoxList(session, classPanel.names, commands, render));
    classPanel.render();
    session.queue.render();
    toolbars.update();
  }

  const requestedEntries = ["picture", "defect"].filter((kind) => query[kind]).map((kind) => ({ path: `/${kind}s/${Number(query[kind])}` }));
  await session.queue.load(requestedEntries);
  // A clicked button or link must not keep the focus, or Enter would press it again.
  /** @type {HTMLElement} */ (document.activeElement).blur();
  setChildren(root, div({ class: "review-page", onmousedown: (event) => event.target.closest("button") && event.preventDefault() },
    div({ class: "workspace" }, heading, stage, toolbars.elements),
    div({ class: "object-panels" }, createPanel("Boxes", boxList), isEditor() && classPanel.element),
    session.queue.thumbnailStrip,
    div({ class: "queue-panels" },
      createPanel("Queue", session.queue.groupList, div({ class: "bar" },
        createLinkButton("Reviewed images", "#inspect?review=reviewed"), createLinkButton("Export as a data set", buildUrl("/reviews/data-set.zip")))),
      isEditor() && div({ class: "keyboard-only" }, createPanel(null, createShortcutList())))));
  new ResizeObserver(() => session.editor?.render()).observe(stage);
  bindShortcuts(commands, signal);
  await session.openIndex(0);
}
