"use strict";
// Drawing a card (see cards.py): the image, with boxes, masks and heat map over it.
// Users' text goes in through textContent and attributes, never as markup.
const SVG_TAGS = ["svg", "g", "image", "rect", "text", "path"];
const GOLDEN_ANGLE = 137.5;
const hueByLabel = new Map();

/** Return the CSS declaration of a class's `--hue`. Classes get hues in order of first use. */
function getHueStyle(label) {
  if (!hueByLabel.has(label)) hueByLabel.set(label, 20 + GOLDEN_ANGLE * hueByLabel.size);
  return `--hue: ${hueByLabel.get(label)}`;
}

function createElement(tag, attributes, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function toRectAttributes([x0, y0, x1, y1]) {
  return { x: x0, y: y0, width: x1 - x0, height: y1 - y0 };
}

/** Name the fields of a row of a card's `found` or `truth`. */
function parseBoxRow([x0, y0, x1, y1, label, score, harmless, extras]) {
  return { box: [x0, y0, x1, y1], label, score, harmless, ...extras };
}

function renderDefectMarks(defect, imageWidth, fontSize) {
  const { box, label, score, harmless, mask, centre_width: centreWidth } = defect;
  const style = getHueStyle(label);
  const marks = [];
  if (mask) {
    const outline = mask.map((points) => `M${points.join(" ")}Z`).join("");
    marks.push(createElement("path", { d: outline, class: "mask", style }));
  }
  marks.push(createElement("rect", { ...toRectAttributes(box), class: harmless ? "harmless" : "found", style }));
  if (!fontSize) return marks;
  if (centreWidth) {
    const [x, y] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
    const [dx, dy] = centreWidth;
    marks.push(createElement("path", { d: `M${x - dx} ${y}h${2 * dx}M${x} ${y - dy}v${2 * dy}`, class: "centre" }));
  }
  const text = `${label} ${score.toFixed(2)}`;
  const x = Math.min(box[0], imageWidth - 0.55 * fontSize * text.length);
  const y = Math.max(box[1] - fontSize / 3, fontSize);
  return [...marks, createElement("text", { x, y, "font-size": fontSize }, text)];
}

/** Return an SVG of `card`: of `embeddedView`, one of its `views`, or else of the image at its `link`. */
function renderImageView(card, embeddedView, showLabels) {
  if (!card.size[0]) return createElement("svg", { class: "view" });
  const imageArea = toRectAttributes([0, 0, ...card.size]);
  const area = embeddedView ? toRectAttributes(embeddedView) : imageArea;
  const side = Math.max(area.width, area.height);
  const href = embeddedView ? `data:image/jpeg;base64,${embeddedView[4]}` : card.link ?? "";
  const image = createElement("image", { ...area, href, preserveAspectRatio: "none" });
  image.addEventListener("error", () => {
    const position = { x: side / 20, y: area.height / 2, "font-size": side / 16 };
    image.replaceWith(createElement("text", position, "image not in this page"));
  });
  const layers = [image];
  if (card.heat) {
    const heatMap = { href: `data:image/png;base64,${card.heat}`, preserveAspectRatio: "none", class: "heat" };
    layers.push(createElement("image", { ...imageArea, ...heatMap }));
  }
  const marks = createElement("g", { class: "marks" });
  for (const box of card.unjudged ?? []) {
    marks.append(createElement("rect", { ...toRectAttributes(box), class: "unjudged" }));
  }
  for (const { box, label } of (card.truth ?? []).map(parseBoxRow)) {
    marks.append(createElement("rect", { ...toRectAttributes(box), class: "truth", style: getHueStyle(label) }));
  }
  for (const defect of (card.found ?? []).map(parseBoxRow)) {
    marks.append(...renderDefectMarks(defect, card.size[0], showLabels ? side / 40 : 0));
  }
  return createElement("svg", { class: "view", viewBox: Object.values(area).join(" ") }, ...layers, marks);
}
