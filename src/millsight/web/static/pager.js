// A list that is shown one page at a time.
import { setChildren, tags } from "./dom.js";
import { createAction } from "./feedback.js";

const { button, div, nav } = tags;

export class Pager {
  element = div();
  #cursors = [];
  #requestCount = 0;
  #renderedItems = null;

  /** `loadPage(cursor)` resolves to `{items, next}`, and `renderItems(items)` returns their elements. */
  constructor(loadPage, renderItems) {
    this.loadPage = loadPage;
    this.renderItems = renderItems;
  }

  /** Loads the page that `cursors` leads to. An unchanged page keeps its elements, and so the focus. */
  async refresh(cursors = this.#cursors) {
    const requestNumber = ++this.#requestCount;
    this.#cursors = cursors;
    const { items, next } = await this.loadPage(cursors.at(-1));
    const serializedItems = JSON.stringify([items, next, cursors]);
    if (requestNumber !== this.#requestCount || serializedItems === this.#renderedItems) return;
    this.#renderedItems = serializedItems;
    const createStepButton = (title, targetCursors, isEnabled) =>
      button({ disabled: !isEnabled, onclick: createAction("Not loaded", () => this.refresh(targetCursors)) }, title);
    const hasOtherPages = cursors.length > 0 || next != null;
    setChildren(this.element, this.renderItems(items), hasOtherPages && nav({ class: "pager", "aria-label": "Result pages" },
      createStepButton("Previous", cursors.slice(0, -1), cursors.length > 0),
      `page ${cursors.length + 1}`,
      createStepButton("Next", [...cursors, next], next != null)));
  }
}
