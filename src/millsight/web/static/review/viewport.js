// The part of an image that an SVG element shows.
import { clamp } from "./geometry.js";

const MIN_VISIBLE_PIXELS = 32;

export class Viewport {
  #zoom = 1;

  /** `imageSize` is width, height in image pixels. */
  constructor(element, imageSize) {
    this.element = element;
    this.imageSize = imageSize;
    this.center = imageSize.map((side) => side / 2);
  }

  get #elementSize() {
    const { width, height } = this.element.getBoundingClientRect();
    return [width || 1, height || 1];
  }

  /** Image pixels for each CSS pixel. */
  get pixelSize() {
    const elementSize = this.#elementSize;
    return Math.max(...this.imageSize.map((side, axis) => side / elementSize[axis])) / this.#zoom;
  }

  /** x, y, width, height in image pixels. */
  get viewBox() {
    const size = this.#elementSize.map((side) => side * this.pixelSize);
    return [...this.center.map((value, axis) => value - size[axis] / 2), ...size];
  }

  /** Converts a point from client coordinates to image pixels. It may lie outside the image. */
  toImagePoint(clientPoint) {
    const { left, top } = this.element.getBoundingClientRect();
    const [x, y] = this.viewBox;
    return [x + (clientPoint[0] - left) * this.pixelSize, y + (clientPoint[1] - top) * this.pixelSize];
  }

  /** Zooms by `factor`, and moves what was at the client point `from` to `to`. */
  transform(from, to, factor = 1) {
    const anchor = this.toImagePoint(from);
    this.#setZoom(this.#zoom * factor);
    const destination = this.toImagePoint(to);
    this.#setCenter(this.center.map((value, axis) => value + anchor[axis] - destination[axis]));
  }

  zoomAtCenter(factor) {
    this.#setZoom(this.#zoom * factor);
    this.#setCenter(this.center);
  }

  #setZoom(zoom) {
    this.#zoom = clamp(zoom, 1, Math.max(1, Math.max(...this.imageSize) / MIN_VISIBLE_PIXELS));
  }

  #setCenter(center) {
    const visibleSize = this.viewBox.slice(2);
    this.center = center.map((value, axis) => {
      const margin = Math.min(visibleSize[axis], this.imageSize[axis]) / 2;
      return clamp(value, margin, this.imageSize[axis] - margin);
    });
  }
}
