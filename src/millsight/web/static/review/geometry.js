// Boxes are x0, y0, x1, y1 and sizes are width, height, in image pixels.
const MIN_BOX_SIDE = 2;

export const clamp = (value, lower, upper) => Math.min(Math.max(value, lower), upper);
export const roundCoordinate = (value) => Math.round(10 * value) / 10;
export const computeArea = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
export const containsPoint = (box, point) => point.every((value, axis) => box[axis] <= value && value <= box[axis + 2]);

/** The bounding box of `coordinates`, which are x, y, x, y... */
export function computeBounds(coordinates) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  coordinates.forEach((value, index) => {
    const axis = index % 2;
    bounds[axis] = Math.min(bounds[axis], value);
    bounds[axis + 2] = Math.max(bounds[axis + 2], value);
  });
  return bounds;
}

/** Shifts the sides of `box` at `sideIndices` by `offset`, or all four if that is null. Returns null if no area remains. */
export function shiftBox(box, offset, sideIndices, imageSize) {
  if (!sideIndices) offset = offset.map((value, axis) => clamp(value, -box[axis], imageSize[axis] - box[axis + 2]));
  const shiftedBox = computeBounds(box.map((value, index) => {
    if (sideIndices && !sideIndices.includes(index)) return value;
    return roundCoordinate(clamp(value + offset[index % 2], 0, imageSize[index % 2]));
  }));
  const [x0, y0, x1, y1] = shiftedBox;
  return Math.min(x1 - x0, y1 - y0) < MIN_BOX_SIDE ? null : shiftedBox;
}

/** Returns the `box` and `mask` of an object once its box is `newBox`. The mask is stretched with it. */
export function fitToBox({ box, mask }, newBox) {
  const transformCoordinate = (value, index) => {
    const axis = index % 2;
    const fraction = (value - box[axis]) / (box[axis + 2] - box[axis]);
    return roundCoordinate(newBox[axis] + fraction * (newBox[axis + 2] - newBox[axis]));
  };
  return { box: newBox, mask: mask?.map((outline) => outline.map(transformCoordinate)) };
}
