// The user's own classes: add, rename, merge, delete and mark harmless.
import { isEditor, postJson, sendRequest } from "../api.js";
import { closeDialog, createField, createHint, createPanel, createSelect, setChildren, showDialog, tags } from "../dom.js";
import { createActionButton, createForm } from "../feedback.js";
import { formatCount } from "../format.js";
import { createSwatch } from "../report_drawing.js";

const { button, div, h2, input, label, small, span } = tags;
const CLASSES_PATH = "/commissioning/classes";

const createNameInput = (attributes) => input({ required: true, maxlength: 100, autocomplete: "off", ...attributes });

/** `createChange` wraps a request, as in page.js. */
export function createCatalogue(createChange) {
  const list = div({ class: "catalogue" });
  const changeClass = createChange("Class not changed", (body) => {
    closeDialog();
    return sendRequest("PATCH", CLASSES_PATH, { body });
  });
  const deleteClass = createChange("Class not deleted", (name) => {
    closeDialog();
    return sendRequest("DELETE", CLASSES_PATH, { query: { name } });
  });
  const addClass = createChange("Class not added", async ({ name }, form) => {
    await postJson(CLASSES_PATH, { name });
    form.reset();
  });

  function showClassDialog({ name, frame_count: frameCount }, classes) {
    const otherNames = classes.map((entry) => entry.name).filter((other) => other !== name);
    const submit = (values) => changeClass({ name, ...values });
    showDialog(h2({}, name), div({ class: "class-changes" },
      createForm({ class: "filters" }, submit, createField("New name", createNameInput({ name: "new_name", value: name })), button({}, "Rename")),
      otherNames.length > 0 && createForm({ class: "filters" }, submit,
        createField("Move its labels to", createSelect({ name: "merge_into" }, otherNames)), button({}, "Merge")),
      div({}, createActionButton("Delete", () => deleteClass(name)),
        createHint(`Its boxes in ${formatCount(frameCount, "frame")} become candidates again. A merge or a deletion cannot be undone.`))));
  }

  function render(classes) {
    setChildren(list, !classes.length && createHint("There is no class yet. Use the names that your plant uses."),
      classes.map((entry) => div({ class: "bar" },
        span({ class: "class-name" }, createSwatch(entry.name), entry.name, " ", small({}, formatCount(entry.frame_count, "frame"))),
        label({}, input({
          type: "checkbox", checked: entry.harmless, disabled: !isEditor(), "aria-label": `${entry.name} is harmless`,
          onchange: ({ target }) => changeClass({ name: entry.name, harmless: target.checked }),
        }), " harmless"),
        isEditor() && createActionButton("Change", () => showClassDialog(entry, classes), { "aria-label": `Change ${entry.name}` }))));
  }

  const addForm = createForm({ class: "filters" }, addClass, createField("New class", createNameInput({ name: "name" })), button({}, "Add"));
  return { element: createPanel("Classes", list, isEditor() && addForm, createHint("A harmless class is recognised, but raises no alarm.")), render };
}
