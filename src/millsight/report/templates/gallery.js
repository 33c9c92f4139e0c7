"use strict";
// The gallery of cards, and the dialog that shows one of them.
// Only one page of cards is ever in the document, which keeps 100,000 images quick.
const PAGE_SIZE = 60;
const getElement = (id) => document.getElementById(id);
const cards = JSON.parse(getElement("cards").textContent);
const gallery = { cards, pageIndex: 0, openIndex: 0 };

const getFileName = (card) => card.name.split("/").pop();

function renderCaption(card) {
  const rows = card.found?.length ? card.found : card.truth ?? [];
  const labels = [...new Set(rows.map((row) => parseBoxRow(row).label))].join(", ");
  if (!card.verdict) return [labels || "clean"];
  const score = card.verdict === "defect" ? ` ${card.score.toFixed(2)}` : "";
  const isMissed = labels && !card.found.length;
  return [createElement("b", {}, card.verdict + score), isMissed ? ` (labelled ${labels})` : ` ${labels}`];
}

function formatFuzzyCells({ memberships, centre_width: centreWidth }) {
  const degrees = Object.entries(memberships ?? {}).filter(([, degree]) => degree >= 0.01);
  degrees.sort((first, second) => second[1] - first[1]);
  return [
    degrees.map(([name, degree]) => `${name} ${degree.toFixed(2)}`).join(", "),
    centreWidth ? `\u00b1${centreWidth[0]}, \u00b1${centreWidth[1]}` : "",
  ];
}

function renderBoxTable(card) {
  const defects = (card.found ?? []).map(parseBoxRow);
  const isFuzzy = defects.some((defect) => defect.memberships || defect.centre_width);
  const header = ["class", "score", "x0", "y0", "x1", "y1", ...(isFuzzy ? ["memberships", "centre"] : [])];
  const rows = [
    ...defects.map((defect) => [
      defect.label + (defect.harmless ? " (harmless)" : ""),
      defect.score.toFixed(2),
      ...defect.box,
      ...(isFuzzy ? formatFuzzyCells(defect) : []),
    ]),
    ...(card.truth ?? []).map(parseBoxRow).map(({ label, box }) => [label, "label", ...box]),
  ];
  if (!rows.length) return "";
  const renderRow = (tag, cells) => createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  return createElement("table", {}, renderRow("th", header), ...rows.map((cells) => renderRow("td", cells)));
}

/** The compared models' predictions for one image, side by side. */
function renderPredictions(card, showLabels) {
  const panels = card.predictions.map((prediction) =>
    createElement("figure", { class: prediction.verdict },
      renderImageView({ ...card, ...prediction }, card.views?.[0], showLabels),
      createElement("figcaption", {}, prediction.model, ": ", ...renderCaption(prediction))));
  return createElement("div", { class: "predictions" }, ...panels);
}

function showDetail(index) {
  const card = gallery.cards[index];
  if (!card) return;
  gallery.openIndex = index;
  const [overview, ...closeUps] = card.views ?? [];
  const dialog = getElement("detail");
  dialog.lastElementChild.replaceChildren(
    createElement("h2", {}, card.name),
    createElement("p", { class: card.verdict ?? "" }, ...renderCaption(card), card.note ? ` (${card.note})` : ""),
    card.predictions ? renderPredictions(card, true) : renderImageView(card, overview, !closeUps.length),
    createElement("div", { class: "close-ups" }, ...closeUps.map((closeUp) => renderImageView(card, closeUp, false))),
    renderBoxTable(card),
  );
  getElement("image-position").textContent = `${formatCount(index + 1)} of ${formatCount(gallery.cards.length)}`;
  // Not `disabled`, which would take the keyboard focus out of the dialog.
  getElement("previous-image").ariaDisabled = String(index === 0);
  getElement("next-image").ariaDisabled = String(index === gallery.cards.length - 1);
  if (!dialog.open) dialog.showModal();
}

function formatCount(count) {
  return count.toLocaleString("en");
}

function renderCard(card) {
  if (card.predictions) {
    return createElement("button", { class: "card wide", title: card.name },
      createElement("span", { class: "name" }, getFileName(card), ", labelled ", ...renderCaption(card)),
      renderPredictions(card, false));
  }
  return createElement("button", { class: `card ${card.verdict ?? ""}`, title: card.name },
    renderImageView(card, card.views?.[1] ?? card.views?.[0], false),
    createElement("span", {}, ...renderCaption(card)),
    card.note ? createElement("span", {}, card.note) : "",
    createElement("span", { class: "name" }, getFileName(card)));
}

function showPage(pageIndex) {
  const pageCount = Math.ceil(gallery.cards.length / PAGE_SIZE);
  gallery.pageIndex = Math.max(0, Math.min(pageIndex, pageCount - 1));
  const start = gallery.pageIndex * PAGE_SIZE;
  const elements = gallery.cards.slice(start, start + PAGE_SIZE).map(renderCard);
  elements.forEach((element, offset) => element.addEventListener("click", () => showDetail(start + offset)));
  getElement("gallery").replaceChildren(...elements);
  getElement("pager").hidden = pageCount < 2;
  getElement("position").textContent = `page ${gallery.pageIndex + 1} of ${formatCount(pageCount)}`;
  getElement("previous").disabled = gallery.pageIndex === 0;
  getElement("next").disabled = gallery.pageIndex >= pageCount - 1;
  getElement("gallery").dispatchEvent(new Event("pagechange"));
}

for (const [id, step, key] of [["previous", -1, "ArrowLeft"], ["next", 1, "ArrowRight"]]) {
  getElement(id).addEventListener("click", () => {
    showPage(gallery.pageIndex + step);
    getElement("gallery").scrollIntoView();
  });
  getElement(`${id}-image`).addEventListener("click", () => showDetail(gallery.openIndex + step));
  getElement("detail").addEventListener("keydown", (event) => {
    if (event.key === key && !event.altKey) showDetail(gallery.openIndex + step);
  });
}
getElement("detail").addEventListener("close", () => {
  const pageIndex = Math.floor(gallery.openIndex / PAGE_SIZE);
  if (pageIndex !== gallery.pageIndex) showPage(pageIndex);
  getElement("gallery").children[gallery.openIndex % PAGE_SIZE]?.focus();
});
if (!getElement("filters")) showPage(0);
