// Recall against false alarms for each class, with a control for its threshold.
// The station imports this module and the calibration page inlines it, so it imports nothing.
const PLOT = { left: 46, top: 10, width: 400, height: 240 };
const MIN_THRESHOLD = 0.01;
const SVG_TAGS = ["svg", "line", "polyline", "circle", "text"];

function buildNode(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const countReaching = (scores, threshold) => scores.filter((score) => score >= threshold).length;
const formatRatio = (count, total) => `${count} of ${total} (${(100 * count / total).toFixed(1)} %)`;
// A square-root axis spreads out the low rates, which are the ones that a line can afford.
const getX = (rate) => PLOT.left + Math.sqrt(rate) * PLOT.width;
const getY = (recall) => PLOT.top + (1 - recall) * PLOT.height;

function createChart(name, getPoint, marker) {
  const thresholds = Array.from({ length: 199 }, (_, index) => 1 - index / 200);
  const bottom = getY(0);
  return buildNode("svg", { viewBox: "0 0 470 296", role: "img", "aria-label": `${name}: recall against false alarms` },
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((recall) => [
      buildNode("line", { class: "rule", x1: getX(0), x2: getX(1), y1: getY(recall), y2: getY(recall) }),
      buildNode("text", { x: getX(0) - 6, y: getY(recall) + 4, "text-anchor": "end" }, `${100 * recall} %`)]),
    ...[0, 0.02, 0.1, 0.25, 0.5, 1].flatMap((rate) => [
      buildNode("line", { class: "rule", x1: getX(rate), x2: getX(rate), y1: getY(1), y2: bottom }),
      buildNode("text", { x: getX(rate), y: bottom + 17, "text-anchor": "middle" }, `${100 * rate} %`)]),
    buildNode("text", { x: getX(0.25), y: bottom + 38, "text-anchor": "middle" }, "false alarms across, recall up"),
    buildNode("polyline", { points: thresholds.map(getPoint).join(" ") }),
    marker);
}

function createClassPanel(entry, index, images, setThreshold) {
  const cleanImages = images.filter((image) => !image.defective && !image.labels.includes(index));
  const otherImages = cleanImages.length ? cleanImages : images.filter((image) => !image.labels.includes(index));
  const negatives = otherImages.map((image) => image.scores[index]);
  const positives = images.filter((image) => image.labels.includes(index)).map((image) => image.scores[index]);
  const getPoint = (threshold) => [
    getX(countReaching(negatives, threshold) / (negatives.length || 1)), getY(countReaching(positives, threshold) / positives.length)];
  const range = { min: MIN_THRESHOLD, max: 1, step: "any", value: entry.threshold };
  const slider = buildNode("input", { type: "range", ...range, "aria-label": `${entry.name}: slider`, style: "flex: 1; padding: 0" });
  const field = buildNode("input", { type: "number", ...range, required: "", "aria-label": `${entry.name}: threshold`, style: "width: 7em" });
  const [marker, readout] = [buildNode("circle", { r: 6 }), buildNode("p", { class: "aside" })];

  function showThreshold(threshold) {
    const [x, y] = getPoint(threshold);
    if (positives.length) for (const [name, value] of [["cx", x], ["cy", y]]) marker.setAttribute(name, value);
    const recall = positives.length ? `Found in ${formatRatio(countReaching(positives, threshold), positives.length)} images.` : "No image shows this class.";
    const alarms = `Reported in ${formatRatio(countReaching(negatives, threshold), negatives.length)} ${cleanImages.length ? "clean images" : "images without it"}.`;
    readout.textContent = negatives.length ? `${recall} ${alarms}` : recall;
  }

  for (const [source, target] of [[slider, field], [field, slider]]) {
    source.addEventListener("input", () => {
      if (!source.checkValidity()) return;
      const threshold = Number(Number(source.value).toFixed(source === slider ? 3 : 4));
      target.value = threshold;
      showThreshold(threshold);
      setThreshold(threshold);
    });
  }
  showThreshold(entry.threshold);
  return buildNode("section", { class: "chart", style: "--hue: 212; width: auto; border: 1px solid var(--line); border-radius: 8px" },
    buildNode("b", { style: "overflow-wrap: anywhere" }, entry.harmless ? `${entry.name} (harmless)` : entry.name),
    ...(positives.length ? [createChart(entry.name, getPoint, marker)] : []),
    buildNode("div", { style: "display: flex; gap: 10px; margin-top: 4px" }, slider, field), readout);
}

/** Returns an editor for a `ScoreTable`. `onChange` receives the changed thresholds by class name. */
export function createThresholdEditor({ classes, images }, onChange) {
  const thresholds = classes.map((entry) => entry.threshold);
  const totals = buildNode("ul", { class: "conclusions", "aria-live": "polite" });
  const raisesAlarm = (image) => image.flagged || classes.some((entry, index) => !entry.harmless && image.scores[index] >= thresholds[index]);

  function showTotals() {
    totals.replaceChildren(...[true, false].map((isDefective) => {
      const members = images.filter((image) => image.defective === isDefective);
      const kind = isDefective ? "defective" : "clean";
      if (!members.length) return buildNode("li", {}, `There is no ${kind} image to measure on.`);
      const errorCount = members.filter((image) => raisesAlarm(image) !== isDefective).length;
      return buildNode("li", {}, `${formatRatio(errorCount, members.length)} ${kind} images ${isDefective ? "pass as ok" : "are not ok"}.`);
    }));
  }

  const panels = classes.map((entry, index) => createClassPanel(entry, index, images, (threshold) => {
    thresholds[index] = threshold;
    showTotals();
    onChange(Object.fromEntries(classes.flatMap((other, row) => (thresholds[row] === other.threshold ? [] : [[other.name, thresholds[row]]]))));
  }));
  showTotals();
  const hasChart = (panel) => Number(Boolean(panel.querySelector("svg")));
  const grid = "display: grid; gap: 12px; align-items: start; grid-template-columns: repeat(auto-fill, minmax(min(330px, 100%), 1fr))";
  return buildNode("div", {}, totals, buildNode("div", { style: grid }, ...panels.sort((first, second) => hasChart(second) - hasChart(first))));
}
