// Painting on a mask. A mask is a list of outlines, each x, y, x, y...; one inside another is a hole.
import { formatMaskPath } from "../shapes.js";
import { clamp, computeBounds, roundCoordinate } from "./geometry.js";

const MAX_RASTER_SIDE = 1024;

/** The outlines of the pixels for which `isSet(x, y)` holds, along the pixels' edges. */
function traceOutlines(isSet, width, height) {
  const stride = width + 1;
  const edgeEndsByStart = new Map();
  const addEdge = (start, end) => edgeEndsByStart.set(start, [...edgeEndsByStart.get(start) ?? [], end]);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      if (!isSet(x, y)) continue;
      const [topLeft, bottomLeft] = [y * stride + x, (y + 1) * stride + x];
      if (y === 0 || !isSet(x, y - 1)) addEdge(topLeft, topLeft + 1);
      if (x === width - 1 || !isSet(x + 1, y)) addEdge(topLeft + 1, bottomLeft + 1);
      if (y === height - 1 || !isSet(x, y + 1)) addEdge(bottomLeft + 1, bottomLeft);
      if (x === 0 || !isSet(x - 1, y)) addEdge(bottomLeft, topLeft);
    }
  }
  const outlines = [];
  for (const [firstVertex, edgeEnds] of edgeEndsByStart) {
    while (edgeEnds.length) {
      const outline = [];
      let [vertex, previousStep] = [firstVertex, 0];
      do {
        const step = edgeEndsByStart.get(vertex).pop() - vertex;
        if (step !== previousStep) outline.push(vertex % stride, Math.floor(vertex / stride));
        [vertex, previousStep] = [vertex + step, step];
      } while (vertex !== firstVertex);
      outlines.push(outline);
    }
  }
  return outlines;
}

/**
 * Returns the `box` and `mask` of `object` after a stroke of `diameter` pixels through `coordinates`, or null if no pixel remains.
 * For an object without a mask, painting starts from nothing and erasing from its whole box.
 */
export function applyStroke(object, coordinates, diameter, isErasing, imageSize) {
  const [left, top, right, bottom] = computeBounds([...object.box, ...coordinates]).map((value, index) =>
    clamp(Math.round(value + (index < 2 ? -diameter : diameter)), 0, imageSize[index % 2]));
  const scale = Math.min(1, MAX_RASTER_SIDE / Math.max(right - left, bottom - top));
  const [width, height] = [right - left, bottom - top].map((side) => Math.max(1, Math.floor(side * scale)));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.scale(scale, scale);
  context.translate(-left, -top);
  const [x0, y0, x1, y1] = object.box;
  if (object.mask) context.fill(new Path2D(formatMaskPath(object.mask)), "evenodd");
  else if (isErasing) context.fillRect(x0, y0, x1 - x0, y1 - y0);
  Object.assign(context, {
    globalCompositeOperation: isErasing ? "destination-out" : "source-over", lineWidth: diameter, lineCap: "round", lineJoin: "round",
  });
  // The last segment gives a single click a length.
  context.stroke(new Path2D(`M${coordinates.join(" ")}h0.01`));
  const { data: rgba } = context.getImageData(0, 0, width, height);
  const mask = traceOutlines((x, y) => rgba[4 * (y * width + x) + 3] > 127, width, height)
    .map((outline) => outline.map((value, index) => roundCoordinate(value / scale + (index % 2 ? top : left))));
  return mask.length ? { mask, box: computeBounds(mask.flat()) } : null;
}
