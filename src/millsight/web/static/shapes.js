// SVG shapes for the objects of a review. A box is x0, y0, x1, y1 in image pixels.
import { tags } from "./dom.js";
import { getClassStyle } from "./report_drawing.js";

const { g, image, path, rect, svg } = tags;

export function createRectangle([x0, y0, x1, y1], attributes) {
  return rect({ x: x0, y: y0, width: x1 - x0, height: y1 - y0, ...attributes });
}

export const formatMaskPath = (mask) => mask.map((points) => `M${points.join(" ")}Z`).join("");

export function createObjectShape(object, boxClass = "") {
  return g({ style: getClassStyle(object.label) },
    object.mask && path({ class: "mask", d: formatMaskPath(object.mask) }),
    createRectangle(object.box, { class: boxClass }));
}

/** An image of `width` by `height` pixels with `objects` over it. `imageListeners` may hold `onload` and `onerror`. */
export function createThumbnail(href, [width, height], objects, imageListeners = {}) {
  return svg({ class: "view", viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
    image({ ...imageListeners, href, width, height, preserveAspectRatio: "none" }),
    objects.map((object) => createObjectShape(object)));
}

/** `target` is the response of GET /pictures/{id}/review or /defects/{id}/review. */
export function createTargetThumbnail(target, objects = target.objects, imageListeners = {}) {
  return createThumbnail(target.view, [target.width, target.height], objects, imageListeners);
}
