// An image whose boxes and masks are edited by mouse, pen or touch.
import { setChildren, tags } from "../dom.js";
import { createObjectShape, createRectangle } from "../shapes.js";
import { clamp, computeArea, containsPoint, fitToBox, roundCoordinate, shiftBox } from "./geometry.js";
import { applyStroke } from "./mask.js";
import { Viewport } from "./viewport.js";

const { g, image, path, svg, text } = tags;
const CORNER_SIDE_INDICES = [[0, 1], [2, 1], [0, 3], [2, 3]];
const BOTTOM_RIGHT = [2, 3];
// These four are in CSS pixels.
const DRAG_THRESHOLD = 4;
const BRUSH_DIAMETER = 18;
const LABEL_FONT_SIZE = 14;
const HANDLE_SIDE = matchMedia("(any-pointer: coarse)").matches ? 36 : 12;

const getClientPoint = (event) => [event.clientX, event.clientY];
const getMidpoint = (first, second) => first.map((value, axis) => (value + second[axis]) / 2);
const getDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);

export class Editor {
  #draft;
  #settings;
  #onChange;
  #overlay = g({ class: "marks" });
  #strokePreview = path({ class: "stroke-preview" });
  #clientPointsByPointerId = new Map();
  #gesture = null;

  /** `settings` has `label` (of new boxes), `tool` (null until the user chooses one) and `isReadOnly`. */
  constructor(draft, settings, onChange) {
    const { view, width, height, name } = draft.target;
    [this.#draft, this.#settings, this.#onChange] = [draft, settings, onChange];
    this.imageSize = [width, height];
    const imageElement = image({ width, height, preserveAspectRatio: "none" });
    /** Resolves to whether the image can be displayed. */
    this.imageLoaded = new Promise((resolve) => {
      imageElement.addEventListener("load", () => resolve(true));
      imageElement.addEventListener("error", () => resolve(false));
    });
    imageElement.setAttribute("href", `${view}?side=4096`);
    this.element = svg({
      class: "view editor",
      role: "img",
      "aria-label": name,
      onpointerdown: (event) => this.#handlePointerDown(event),
      onpointermove: (event) => this.#handlePointerMove(event),
      onpointerup: (event) => this.#handlePointerEnd(event),
      onpointercancel: (event) => this.#handlePointerEnd(event),
      oncontextmenu: (event) => event.preventDefault(),
      onwheel: (event) => {
        event.preventDefault();
        this.viewport.transform(getClientPoint(event), getClientPoint(event), event.deltaY > 0 ? 0.8 : 1.25);
        this.render();
      },
    }, imageElement, this.#overlay, this.#strokePreview);
    this.viewport = new Viewport(this.element, this.imageSize);
  }

  get isDragging() {
    return this.#gesture !== null;
  }

  render() {
    const { objects, selectedObject, target } = this.#draft;
    const { pixelSize, viewBox } = this.viewport;
    const fontSize = LABEL_FONT_SIZE * pixelSize;
    const largestFirst = [...objects].sort((first, second) => computeArea(second.box) - computeArea(first.box));
    const hasHandles = selectedObject && !this.#settings.isReadOnly && !this.#isBrushActive;
    const labelPoints = [];
    const createLabel = ({ box, label }) => {
      const point = [box[0] + fontSize / 3, Math.max(box[1] - fontSize / 3, viewBox[1] + fontSize)];
      // The labels of boxes that coincide are stacked.
      while (labelPoints.some((other) => getDistance(other, point) < fontSize)) point[1] += 1.1 * fontSize;
      labelPoints.push(point);
      return text({ x: point[0], y: point[1], "font-size": fontSize }, label);
    };
    this.element.setAttribute("viewBox", viewBox.join(" "));
    setChildren(this.#overlay,
      target.found.map((detection) => createRectangle(detection.box, { class: "detection" })),
      largestFirst.map((object) => [
        // Only the outline takes the pointer, so that a box can be drawn within another.
        createRectangle(object.box, { class: "grip", "data-object": objects.indexOf(object) }),
        createObjectShape(object, object === selectedObject ? "box selected" : "box"),
        createLabel(object),
      ]),
      hasHandles && CORNER_SIDE_INDICES.map((sideIndices, cornerIndex) => {
        // A handle lies outside its corner, so that it never covers a small box, unless that is out of view.
        const side = HANDLE_SIDE * pixelSize;
        const [x, y] = sideIndices.map((index, axis) => {
          const corner = selectedObject.box[index];
          const position = corner - (index < 2 ? side : 0);
          return clamp(clamp(position, viewBox[axis], viewBox[axis] + viewBox[axis + 2] - side), corner - side, corner);
        });
        return createRectangle([x, y, x + side, y + side], { class: "handle", rx: side / 4, "data-corner": cornerIndex });
      }));
  }

  /** Moves the selected box one step in `direction`, or its bottom right corner if `isResizing`. */
  nudgeSelected(direction, isResizing) {
    const object = this.#draft.selectedObject;
    const step = Math.max(1, Math.round(Math.min(this.viewport.viewBox[2], Math.max(...this.imageSize)) / 100));
    const box = object && shiftBox(object.box, direction.map((sign) => sign * step), isResizing ? BOTTOM_RIGHT : null, this.imageSize);
    if (box) Object.assign(object, fitToBox(object, box));
  }

  addCenteredBox() {
    const { center, viewBox } = this.viewport;
    const halfSize = this.imageSize.map((side, axis) => Math.min(side, viewBox[axis + 2]) / 10);
    const box = [-1, 1].flatMap((sign) => center.map((value, axis) => roundCoordinate(value + sign * halfSize[axis])));
    this.#draft.addObject({ label: this.#settings.label, box });
  }

  get #isBrushActive() {
    return ["paint", "erase"].includes(this.#settings.tool);
  }

  #toImagePoint(clientPoint) {
    return this.viewport.toImagePoint(clientPoint).map((value, axis) => clamp(value, 0, this.imageSize[axis]));
  }

  #handlePointerDown(event) {
    event.preventDefault();
    this.element.setPointerCapture(event.pointerId);
    this.#clientPointsByPointerId.set(event.pointerId, getClientPoint(event));
    if (this.#clientPointsByPointerId.size > 1) this.#cancelGesture();  // A second finger starts a pinch.
    else this.#gesture = { startPoint: getClientPoint(event), hasMoved: false, ...this.#createGesture(event) };
  }

  #handlePointerMove(event) {
    const pointsById = this.#clientPointsByPointerId;
    const [previousPoint, point] = [pointsById.get(event.pointerId), getClientPoint(event)];
    if (!previousPoint) return;
    pointsById.set(event.pointerId, point);
    if (pointsById.size === 2) {
      const otherPoint = [...pointsById.values()].find((candidate) => candidate !== point);
      const factor = getDistance(point, otherPoint) / Math.max(getDistance(previousPoint, otherPoint), 1);
      this.viewport.transform(getMidpoint(previousPoint, otherPoint), getMidpoint(point, otherPoint), factor);
    } else if (this.#gesture) {
      this.#gesture.hasMoved ||= getDistance(point, this.#gesture.startPoint) > DRAG_THRESHOLD;
      if (this.#gesture.hasMoved) this.#gesture.move(point, previousPoint);
    }
    this.render();
  }

  #handlePointerEnd(event) {
    this.#clientPointsByPointerId.delete(event.pointerId);
    if (event.type === "pointercancel") this.#cancelGesture();
    const gesture = this.#gesture;
    this.#gesture = null;
    if (gesture?.finish) gesture.finish();
    else if (gesture && !gesture.hasMoved && !gesture.keepsSelection) this.#selectAt(gesture.startPoint);
    this.#draft.commit();
    this.#onChange();
  }

  #cancelGesture() {
    this.#gesture = null;
    this.#strokePreview.removeAttribute("d");
    this.#draft.revert();
    this.render();
  }

  #selectAt(clientPoint) {
    const point = this.#toImagePoint(clientPoint);
    const candidates = this.#draft.objects.filter((object) => containsPoint(object.box, point));
    candidates.sort((first, second) => computeArea(first.box) - computeArea(second.box));
    this.#draft.selectedObject = candidates[0] ?? this.#draft.selectedObject;
  }

  /** Returns the gesture's `move(point, previousPoint)`, and optionally `finish()` and `keepsSelection`. */
  #createGesture(event) {
    const draft = this.#draft;
    const isTouch = event.pointerType === "touch";
    const tool = this.#settings.tool ?? (isTouch ? "pan" : "draw");
    const startPoint = this.#toImagePoint(getClientPoint(event));
    const { corner, object: objectIndex } = event.target.dataset;
    const panGesture = { move: (point, previousPoint) => this.viewport.transform(previousPoint, point) };
    if (event.button || this.#settings.isReadOnly) return panGesture;
    if (this.#isBrushActive) return this.#createBrushGesture(startPoint, tool === "erase");
    if (corner) return { ...this.#createBoxGesture(draft.selectedObject, startPoint, CORNER_SIDE_INDICES[corner]), keepsSelection: true };
    // A swipe that happens to start on an outline must not move that box.
    if (tool === "pan") return panGesture;
    if (objectIndex) {
      draft.selectedObject = draft.objects[objectIndex];
      return { ...this.#createBoxGesture(draft.selectedObject, startPoint, null), keepsSelection: true };
    }
    const corners = [...startPoint, ...startPoint].map(roundCoordinate);
    return this.#createBoxGesture({ label: this.#settings.label, box: corners }, startPoint, BOTTOM_RIGHT);
  }

  /** A new `object` is added once it has an area. */
  #createBoxGesture(object, startPoint, sideIndices) {
    const original = { ...object };
    const move = (clientPoint) => {
      const offset = this.#toImagePoint(clientPoint).map((value, axis) => value - startPoint[axis]);
      const box = shiftBox(original.box, offset, sideIndices, this.imageSize);
      if (!box) return;
      Object.assign(object, fitToBox(original, box));
      if (!this.#draft.objects.includes(object)) this.#draft.addObject(object);
    };
    return { move };
  }

  /** Changes the selected object's mask. With none selected, painting makes a new object. */
  #createBrushGesture(startPoint, isErasing) {
    const draft = this.#draft;
    const coordinates = [...startPoint];
    const diameter = Math.max(2, BRUSH_DIAMETER * this.viewport.pixelSize);
    const move = (clientPoint) => {
      coordinates.push(...this.#toImagePoint(clientPoint));
      this.#strokePreview.setAttribute("d", `M${coordinates.join(" ")}`);
      this.#strokePreview.setAttribute("stroke-width", diameter);
    };
    const finish = () => {
      this.#strokePreview.removeAttribute("d");
      const object = draft.selectedObject ?? { label: this.#settings.label, box: [...startPoint, ...startPoint] };
      const shape = applyStroke(object, coordinates, diameter, isErasing, this.imageSize);
      if (!shape) return draft.removeSelected();
      Object.assign(object, shape);
      if (!draft.selectedObject) draft.addObject(object);
    };
    return { move, finish };
  }
}
