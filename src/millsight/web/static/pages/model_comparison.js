// A retrained model's comparison with the model that it started from: sentences first, then the metrics.
import { createHint, createNotice, createTable, tags } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";

const { b, code, details, div, h3, li, p, small, summary, ul } = tags;
const MIN_VISIBLE_CHANGE = 0.0005;

const formatSigned = (value) => (value > 0 ? "+" : "") + formatNumber(value, 3);

function describeConclusion(sets, previousId) {
  const intervals = sets.flatMap((set) => set.figures.map((metric) => metric.change)).filter(Boolean);
  const isBetter = intervals.some(([lower]) => lower > 0);
  const isWorse = intervals.some(([, upper]) => upper < 0);
  if (isBetter && isWorse) return `At finding defects it is better than ${previousId} on some images, and worse on others.`;
  if (isBetter || isWorse) return `At finding defects it is ${isBetter ? "better" : "worse"} than ${previousId}, by more than chance.`;
  return `These images cannot tell whether it finds defects better than ${previousId}.`;
}

function createMetricRow({ name, old: previousValue, new: value, higher_is_better: higherIsBetter, change: interval }) {
  const difference = previousValue == null || value == null ? 0 : value - previousValue;
  const isImprovement = difference > 0 === higherIsBetter;
  const kind = isImprovement ? "ok" : "defect";
  return [name, formatNumber(previousValue, 3), formatNumber(value, 3), [
    b({ class: `change ${Math.abs(difference) < MIN_VISIBLE_CHANGE ? "" : kind}` }, formatSigned(difference)),
    interval && small({}, ` ${formatSigned(interval[0])} to ${formatSigned(interval[1])}`),
  ]];
}

function createSetSummary(set) {
  return div({}, h3({}, set.name),
    createHint(`${formatCount(set.pictures, "image")} that neither model trained on.`, set.set_thresholds && " They helped to set thresholds."),
    ul({}, set.summary.map((sentence) => li({}, sentence))));
}

export function createComparison({ comparison, started_from: previousId }) {
  if (!comparison) return createHint("Not measured at this station. ", code({}, "millsight evaluate"), " measures a model on your labelled images.");
  const { sets, concerns } = comparison;
  return [
    p({ class: "conclusion" }, describeConclusion(sets, previousId)),
    concerns.map((concern) => createNotice(concern)),
    div({ class: "columns" }, sets.map(createSetSummary)),
    details({}, summary({}, "Metrics of both models"),
      createHint("Average precision (mAP) runs from 0 to 1, and rewards finding each defect in the right position without false alarms. ",
        "Under a change is its 95 % interval: one that includes 0 may be chance."),
      div({ class: "columns" }, sets.map((set) =>
        div({}, h3({}, set.name), createTable(["metric", "old", "new", "change"], set.figures.map(createMetricRow)))))),
  ];
}
