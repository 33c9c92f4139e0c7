"use strict";
// A zoomable map of a coil's faces, with the defect density and a key beneath it.

const COIL_MAP_COLOURS = { strip: "#e3e7eb", cut: "#d3ecdc", hatch: "#5c4a1e", uninspected: "#f6d998", outline: "#5c6875" };

/** Return a defect's length and width, in the units of `coil`. */
function describeDefectSize({ along, across }, { units }) {
  const formatExtent = ([start, end], factor) => `${Number((factor * (end - start)).toFixed(1))} ${units.across}`;
  return `${formatExtent(along, units.along === "m" ? 1000 : 1)} long, ${formatExtent(across, 1)} wide`;
}

/** Return the extent and the reason of an uninspected span, in the units of `coil`. */
function describeUninspectedSpan({ along, across, reason }, { units }) {
  const formatRange = (range, digits) => range.map((value) => Number(value.toFixed(digits))).join(" to ");
  const acrossText = across ? `${formatRange(across, 0)} ${units.across} from the edge` : "the full width";
  return `Not inspected from ${formatRange(along, 3)} ${units.along}, ${acrossText}: ${reason}`;
}

function createCoilMapKey() {
  const { cut, hatch, uninspected, outline } = COIL_MAP_COLOURS;
  const entries = [
    ["defect, in its class's colour", `background: ${outline}`],
    ["harmless", `border: 2px solid ${outline}`],
    ["not inspected", `background: repeating-linear-gradient(135deg, ${hatch} 0 1px, ${uninspected} 1px 5px)`],
    ["longest good length", `background: ${cut}`],
    ["repeating defect", `border: 1px dashed ${outline}`],
  ];
  const key = Object.assign(document.createElement("p"), { className: "map-key" });
  for (const [text, style] of entries) {
    const entry = key.appendChild(document.createElement("span"));
    entry.append(Object.assign(document.createElement("i"), { style }), text);
  }
  return key;
}

function createHatchPattern(context) {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const tileContext = tile.getContext("2d");
  tileContext.fillStyle = COIL_MAP_COLOURS.uninspected;
  tileContext.fillRect(0, 0, 6, 6);
  tileContext.fillStyle = COIL_MAP_COLOURS.hatch;
  for (let offset = 0; offset < 6; offset++) tileContext.fillRect(offset, 5 - offset, 1, 1);
  return context.createPattern(tile, "repeat");
}

/**
 * Draw `coil`, which is shaped like coil.json, in `container`.
 * Options: onSelect(defect), isVisible(defect), getColour(label).
 * Returns {update(coil), showRange(start, end), selectDefect(id), getColour(label), getRange()}.
 */
function createCoilMap(container, coil, { onSelect = () => {}, isVisible = () => true, getColour: getCustomColour } = {}) {
  // In CSS pixels.
  const LEFT = 64, RIGHT = 14, TOP = 22, FACE_HEIGHT = 170, FACE_GAP = 26, DENSITY_HEIGHT = 56, AXIS_HEIGHT = 26;
  const canvas = Object.assign(document.createElement("canvas"), { className: "coil-map", tabIndex: 0 });
  const readout = Object.assign(document.createElement("p"), { className: "map-readout" });
  const context = canvas.getContext("2d");
  const hatchPattern = createHatchPattern(context);
  const hueByLabel = new Map();
  Object.assign(canvas.style, { display: "block", width: "100%", touchAction: "pan-y" });
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", "Coil map. Plus and minus zoom, arrows move, n and p step through defects.");
  container.append(canvas, createCoilMapKey(), readout);
  let zoomedRange = null;
  let selectedId = null;
  let drag = null;
  let plotWidth = 0;

  const getFullRange = () => [0, coil.length || 1];
  const getRange = () => zoomedRange || getFullRange();
  const getSpan = () => getRange()[1] - getRange()[0];
  const toX = (along) => LEFT + (along - getRange()[0]) / getSpan() * plotWidth;
  const toAlong = (x) => getRange()[0] + (x - LEFT) / plotWidth * getSpan();
  const getFaceTop = (face) => TOP + coil.faces.indexOf(face) * (FACE_HEIGHT + FACE_GAP);
  const toY = (face, across) => getFaceTop(face) + FACE_HEIGHT * Math.min(Math.max(across / (coil.width || 1), 0), 1);
  const isInRange = ({ along }) => along[1] >= getRange()[0] && along[0] <= getRange()[1];
  const listShownDefects = () => coil.defects.filter((defect) => isInRange(defect) && isVisible(defect));

  function getColour(label) {
    if (getCustomColour) return getCustomColour(label);
    if (!hueByLabel.has(label)) hueByLabel.set(label, 210 + 137.5 * hueByLabel.size);
    return `hsl(${hueByLabel.get(label)} 75% 42%)`;
  }

  // Nothing is drawn smaller than `minSize` pixels, or a pit would vanish on a long coil.
  function computeRect({ face, along, across }, minSize) {
    const [x0, x1] = along.map(toX);
    const [y0, y1] = (across || [0, coil.width || 1]).map((value) => toY(face, value));
    const [width, height] = [Math.max(x1 - x0, minSize), Math.max(y1 - y0, minSize)];
    return [(x0 + x1 - width) / 2, (y0 + y1 - height) / 2, width, height];
  }

  function drawText(text, x, y, textAlign) {
    Object.assign(context, { fillStyle: getComputedStyle(canvas).color, textAlign });
    context.fillText(text, x, y);
  }

  function fillRegion(style, region, minSize) {
    context.fillStyle = style;
    context.fillRect(...computeRect(region, minSize));
  }

  function drawAxis(y) {
    const [start, end] = getRange();
    const minStep = getSpan() / (plotWidth / 110);
    const power = 10 ** Math.floor(Math.log10(minStep));
    const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= minStep);
    for (let tick = Math.ceil(start / step); tick * step <= end; tick++) {
      const x = toX(tick * step);
      const label = (tick * step).toLocaleString("en", { maximumFractionDigits: 4 });
      drawText(`${label} ${coil.units.along}`, x, y + 18, x > LEFT + plotWidth - 30 ? "right" : "center");
      context.fillRect(x, y, 1, 5);
    }
  }

  function drawDensity(defects, top) {
    const counts = Array.from({ length: Math.ceil(plotWidth / 8) }, () => 0);
    const barWidth = plotWidth / counts.length;
    const toBin = (along) => Math.min(Math.floor((toX(along) - LEFT) / barWidth), counts.length - 1);
    for (const { along } of defects) {
      for (let bin = Math.max(toBin(along[0]), 0); bin <= toBin(along[1]); bin++) counts[bin]++;
    }
    const maxCount = Math.max(1, ...counts);
    const bottom = top + DENSITY_HEIGHT;
    context.fillStyle = "#7b8896";
    context.fillRect(LEFT, bottom, plotWidth, 1);
    counts.forEach((count, bin) =>
      context.fillRect(LEFT + bin * barWidth, bottom, barWidth - 1, -DENSITY_HEIGHT * count / maxCount));
    const binLength = Number((getSpan() / counts.length).toPrecision(2));
    drawText(`defects per ${binLength} ${coil.units.along}`, LEFT, top - 6, "left");
    drawText(maxCount, LEFT - 6, top + 10, "right");
  }

  function drawFaces() {
    for (const face of coil.faces) {
      const top = getFaceTop(face);
      drawText(`${face} face`, LEFT, top - 6, "left");
      drawText("0", LEFT - 6, top + 10, "right");
      drawText(`${Math.round(coil.width)} ${coil.units.across}`, LEFT - 6, top + FACE_HEIGHT, "right");
    }
    context.beginPath();
    for (const face of coil.faces) context.rect(LEFT, getFaceTop(face), plotWidth, FACE_HEIGHT);
    context.clip();
    for (const face of coil.faces) {
      fillRegion(COIL_MAP_COLOURS.strip, { face, along: getFullRange() }, 0);
      if (coil.cut) fillRegion(COIL_MAP_COLOURS.cut, { face, along: [coil.cut.from, coil.cut.to] }, 0);
    }
    // Hatched, so that no class's colour can be mistaken for it.
    for (const span of coil.uninspected) fillRegion(hatchPattern, span, 4);
    context.strokeStyle = COIL_MAP_COLOURS.outline;
    context.setLineDash([4, 4]);
    for (const { face, along, across } of coil.periodic || []) {
      const [x, y, width, height] = computeRect({ face, along, across: [across, across] }, 14);
      context.strokeRect(x - 7, y, width + 14, height);
    }
    context.setLineDash([]);
  }

  function drawDefects(defects) {
    context.lineWidth = 1.5;
    for (const defect of defects) {
      context.strokeStyle = getColour(defect.label);
      if (defect.harmless) context.strokeRect(...computeRect(defect, 5));
      else fillRegion(getColour(defect.label), defect, 6);
    }
    const selected = defects.find((defect) => defect.id === selectedId);
    Object.assign(context, { strokeStyle: "#000", lineWidth: 2 });
    if (selected) context.strokeRect(...computeRect(selected, 16));
  }

  function drawMap() {
    const densityTop = TOP + coil.faces.length * (FACE_HEIGHT + FACE_GAP);
    const height = densityTop + DENSITY_HEIGHT + AXIS_HEIGHT;
    plotWidth = canvas.clientWidth - LEFT - RIGHT;
    if (plotWidth <= 0) return;
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    const defects = listShownDefects();
    drawDensity(defects, densityTop);
    drawAxis(densityTop + DENSITY_HEIGHT);
    drawFaces();
    drawDefects(defects);
  }

  function showRange(start, end) {
    const [, length] = getFullRange();
    const span = Math.min(Math.max(end - start, length / 1e6), length);
    const clampedStart = Math.min(Math.max(start, 0), length - span);
    zoomedRange = span < length ? [clampedStart, clampedStart + span] : null;
    drawMap();
  }

  const zoomRange = (centre, factor) => showRange(...getRange().map((end) => centre + (end - centre) * factor));
  const panRange = (distance) => showRange(...getRange().map((end) => end + distance));
  const getCentre = () => getRange()[0] + getSpan() / 2;
  const describeDefect = (defect) => `${defect.label}: ${describeDefectSize(defect, coil)}`;

  function selectDefect(id) {
    const defect = coil.defects.find((candidate) => candidate.id === id);
    selectedId = id;
    panRange(defect && !isInRange(defect) ? defect.along[0] - getCentre() : 0);
    if (!defect) return;
    readout.textContent = describeDefect(defect);
    onSelect(defect);
  }

  function selectAdjacentDefect(step) {
    const defects = coil.defects.filter(isVisible).sort((first, second) => first.along[0] - second.along[0]);
    const index = defects.findIndex((defect) => defect.id === selectedId);
    selectDefect(defects.at(index < 0 ? Math.min(step, 0) : (index + step) % defects.length)?.id);
  }

  function findNearestRegion(regions, { offsetX, offsetY }, maxDistance) {
    let nearest = null;
    for (const region of regions) {
      const [x, y, width, height] = computeRect(region, 0);
      const distance = Math.hypot(Math.max(x - offsetX, offsetX - x - width, 0), Math.max(y - offsetY, offsetY - y - height, 0));
      if (distance < maxDistance) [nearest, maxDistance] = [region, distance];
    }
    return nearest;
  }

  /** Describe what lies under the pointer in the readout, and return it if it is a defect. */
  function describePointerTarget(event) {
    const defect = findNearestRegion(listShownDefects(), event, event.pointerType === "touch" ? 20 : 10);
    const span = findNearestRegion(coil.uninspected, event, 4);
    if (defect) readout.textContent = describeDefect(defect);
    else if (span) readout.textContent = describeUninspectedSpan(span, coil);
    return defect;
  }

  const keyActions = {
    "+": () => zoomRange(getCentre(), 0.5),
    "=": () => zoomRange(getCentre(), 0.5),
    "-": () => zoomRange(getCentre(), 2),
    0: () => showRange(...getFullRange()),
    ArrowLeft: () => panRange(-getSpan() / 4),
    ArrowRight: () => panRange(getSpan() / 4),
    // By key position, so that they also work on a Cyrillic layout.
    KeyN: () => selectAdjacentDefect(1),
    KeyP: () => selectAdjacentDefect(-1),
  };
  canvas.onkeydown = (event) => {
    const action = keyActions[event.key] ?? keyActions[event.code];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomRange(toAlong(event.offsetX), Math.exp(event.deltaY / 400));
  }, { passive: false });
  canvas.ondblclick = () => showRange(...getFullRange());
  canvas.onpointerdown = (event) => {
    drag = { along: toAlong(event.offsetX), x: event.offsetX, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (drag) drag.hasMoved ||= Math.abs(event.offsetX - drag.x) > 3;
    if (drag?.hasMoved) panRange(drag.along - toAlong(event.offsetX));
    else canvas.style.cursor = describePointerTarget(event) ? "pointer" : "grab";
  };
  canvas.onpointercancel = () => { drag = null; };
  canvas.onpointerup = (event) => {
    const defect = drag && !drag.hasMoved && describePointerTarget(event);
    drag = null;
    if (defect) selectDefect(defect.id);
  };

  function update(nextCoil = coil) {
    if (nextCoil.key !== coil.key) {
      zoomedRange = selectedId = null;
      readout.textContent = "";
    }
    coil = nextCoil;
    [...new Set(coil.defects.map((defect) => defect.label))].sort().forEach((label) => getColour(label));
    drawMap();
  }

  update();
  new ResizeObserver(() => requestAnimationFrame(drawMap)).observe(container);
  return { update, showRange, selectDefect, getColour, getRange };
}
