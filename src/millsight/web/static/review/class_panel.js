// The class that new boxes get. Choosing one never changes an existing box.
import { getJson, sendRequest } from "../api.js";
import { createPanel, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, createForm } from "../feedback.js";
import { createSwatch } from "../report_drawing.js";

const { button, datalist, div, input, kbd, option } = tags;
const SHORTCUT_COUNT = 9;

const normalizeName = (name) => name.toLowerCase().replace(/[\s_-]+/g, " ").trim();

export class ClassPanel {
  #list = div({ class: "classes" });
  #suggestions = datalist({ id: "class-names" });
  #settings;
  #onChange;
  nameInput = input({
    name: "name", list: "class-names", placeholder: "Find or add a class", "aria-label": "Find or add a class",
    required: true, maxlength: 100, autocomplete: "off",
  });

  /** It sets `settings.label`, and then calls `onChange`. */
  constructor(names, settings, onChange) {
    [this.names, this.#settings, this.#onChange] = [names, settings, onChange];
    const removeButton = createActionButton("Remove this class", createAction("Not removed", () => this.#removeSelectedClass()));
    this.element = createPanel("Class of new boxes", this.#list,
      createForm({ class: "class-form" }, ({ name }, form) => this.#chooseTypedName(name.trim(), form), this.nameInput, this.#suggestions, removeButton));
  }

  selectClass(name) {
    this.#settings.label = name ?? this.#settings.label;
    this.#onChange();
  }

  render() {
    setChildren(this.#list, this.names.map((name, index) =>
      button({ "aria-current": String(name === this.#settings.label), onclick: () => this.selectClass(name) },
        createSwatch(name), name, index < SHORTCUT_COUNT && kbd({}, index + 1))));
    setChildren(this.#suggestions, this.names.map((name) => option({ value: name })));
  }

  /** A new class reaches the station only with the first review that uses it. */
  #chooseTypedName(typedName, form) {
    const key = normalizeName(typedName);
    if (!key) return;
    const completions = this.names.filter((name) => normalizeName(name).startsWith(key));
    let name = completions.find((candidate) => normalizeName(candidate) === key);
    if (!name && completions.length === 1 && confirm(`Use the class "${completions[0]}"?`)) name = completions[0];
    if (!name) {
      if (!confirm(`There is no class "${typedName}". Add it?`)) return;
      name = typedName;
      this.names.push(name);
    }
    form.reset();
    this.nameInput.blur();
    this.selectClass(name);
  }

  async #removeSelectedClass() {
    const name = this.#settings.label;
    if (!confirm(`Remove the class "${name}"?`)) return;
    const storedNames = await getJson("/classes");
    if (storedNames.includes(name)) await sendRequest("DELETE", "/classes", { query: { name } });
    this.names = this.names.filter((candidate) => candidate !== name);
    this.selectClass(this.names[0]);
  }
}
