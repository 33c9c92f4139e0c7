// The drawing code that the station shares with the offline reports, which load it as classic scripts.
const { createCoilMap, createElement, getHueStyle, renderImageView } = /** @type {any} */ (window);
export const { describeDefectSize, describeUninspectedSpan } = /** @type {any} */ (window);

export const createBareElement = (tag) => createElement(tag, {});
/** The CSS declaration of a class's `--hue`. */
export const getClassStyle = (label) => getHueStyle(label);
export const createSwatch = (label) => createElement("i", { class: "swatch", style: getClassStyle(label) });
export const createCardView = (card, showLabels) => renderImageView(card, undefined, showLabels);

const getClassColour = (label) => `hsl(${getClassStyle(label).split(" ")[1]} 70% 48%)`;

export function mountCoilMap(container, coil, onSelect, isVisible = (_defect) => true) {
  return createCoilMap(container, coil, { getColour: getClassColour, onSelect, isVisible });
}
