// Element builders. Users' text is inserted as text nodes and attributes, never as markup.
import { createBareElement } from "./report_drawing.js";

const isPresent = (value) => value !== false && value != null;

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
}

function buildElement(tag, attributes = {}, ...children) {
  const element = createBareElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/**
 * Builders by tag name: `const { div } = tags; div(attributes, ...children)`.
 * A function in `attributes` is a listener (`onclick`). False and null omit an attribute or a child.
 */
export const tags = new Proxy(/** @type {Record<string, (attributes?: object, ...children: any[]) => any>} */ ({}), {
  get: (_, tag) => (attributes, ...children) => buildElement(tag, attributes, children),
});
const { a, div, h2, label, option, p, section, select, span, table, td, th, tr } = tags;

export const createBadge = (text, kind = text) => span({ class: `badge ${kind}` }, text);
export const createHint = (...children) => p({ class: "aside" }, children);
export const createNotice = (...children) => p({ class: "notice" }, children);
export const createPanel = (title, ...children) => section({ class: "panel" }, title && h2({}, title), children);
export const createField = (title, input) => label({}, span({}, title), input);
export const createEmptyState = (title, ...advice) => div({ class: "empty" }, h2({}, title), p({}, advice));
export const createLinkButton = (title, href, kind = "") => a({ class: `button ${kind}`, href }, title);

/** Each of `choices` is a value, or a value and its title. */
export function createSelect(attributes, choices, selectedValue) {
  return select(attributes, choices.map((choice) => {
    const [value, title = value] = [choice].flat();
    return option({ value, selected: value === selectedValue }, title);
  }));
}

/** A table that is too wide scrolls by itself, so that the page does not. */
export function createTable(header, rows) {
  return div({ class: "table-scroller", tabindex: 0 }, table({},
    tr({}, header.map((title) => th({}, title))),
    rows.map((cells) => tr({}, cells.map((cell) => td({}, cell))))));
}

export function showDialog(...children) {
  const dialog = document.querySelector("dialog");
  setChildren(dialog.lastElementChild, children);
  if (!dialog.open) dialog.showModal();
  return dialog;
}

export const closeDialog = () => document.querySelector("dialog").close();
