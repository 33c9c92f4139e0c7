// The controls under the image. They are created once and only enabled or disabled, so that none moves.
import { isEditor } from "../api.js";
import { tags } from "../dom.js";
import { createActionButton } from "../feedback.js";

const { button, div } = tags;
const TOOL_TITLES = { pan: "Pan", draw: "Draw", paint: "Paint", erase: "Erase" };
const DEFAULT_TOOL = matchMedia("(pointer: coarse)").matches ? "pan" : "draw";

/** Returns the toolbars' `elements`, and `update`, which applies the state of `session` to them. */
export function createToolbars(session, commands) {
  const updaters = [];
  const enableWhen = (isEnabled, element) => {
    updaters.push(() => { element.disabled = !isEnabled(); });
    return element;
  };
  const createButton = (title, command, isEnabled, attributes = {}) => enableWhen(isEnabled, button({ ...attributes, onclick: command }, title));
  const createDecisionButton = (title, command, attributes = {}) => enableWhen(() => session.canDecide, createActionButton(title, command, attributes));
  const createToolButton = ([tool, title]) => {
    const element = createButton(title, () => commands.selectTool(tool), () => session.canEdit);
    updaters.push(() => { element.ariaPressed = String(tool === (session.settings.tool ?? DEFAULT_TOOL)); });
    return element;
  };
  const hasImage = () => Boolean(session.editor);
  const elements = [
    div({ class: "toolbar" },
      isEditor() && [
        Object.entries(TOOL_TITLES).map(createToolButton),
        createButton("Delete box", commands.deleteBox, () => session.canEdit && session.draft.selectedObject),
        createButton("Undo", commands.undo, () => session.canEdit && session.draft.canUndo),
      ],
      createButton("Hide", commands.toggleBoxes, hasImage),
      createButton("−", commands.zoomOut, hasImage, { "aria-label": "Zoom out" }),
      createButton("+", commands.zoomIn, hasImage, { "aria-label": "Zoom in" })),
    div({ class: "toolbar decisions" },
      createButton("Back", commands.goBack, () => !session.isBusy && session.queue.index > 0),
      createButton("Skip", commands.skip, () => !session.isBusy),
      isEditor() && [
        createDecisionButton("Set aside", commands.setAside),
        commands.confirmGroup && createDecisionButton("Group", commands.confirmGroup, { title: "Confirm the rest of the group" }),
        createDecisionButton("Clean", commands.saveClean),
        createDecisionButton("Save", commands.save, { class: "primary" }),
      ]),
  ];
  return { elements, update: () => updaters.forEach((update) => update()) };
}
