// Coils: search and daily trends.
import { buildUrl, encodeQuery, getJson } from "../api.js";
import { createEmptyState, createField, createLinkButton, createPanel, createSelect, createTable, setChildren, tags } from "../dom.js";
import { createForm, pollPage } from "../feedback.js";
import { formatNumber, formatPercent, formatTime } from "../format.js";
import { Pager } from "../pager.js";
import { getClassStyle } from "../report_drawing.js";
import { createRegradePanel } from "./coil_regrade.js";
import { createGradeBadge, GRADES } from "./grades.js";

const { a, button, code, div, i, input, p, small, span } = tags;
const DAY_MS = 86_400_000;
const DEFAULT_TREND_DAYS = 30;
const MIN_CHART_DAYS = 14;
const PAGE_SIZE = 50;
const POLL_INTERVAL_MS = 5000;
const METADATA_COLUMNS = ["product", "customer", "order"];
const ANY_CHOICE = ["", "any"];

const computeSum = (values) => values.reduce((total, value) => total + value, 0);

function getLocalMidnight(date, dayOffset = 0) {
  const time = new Date(`${date}T00:00`);
  time.setDate(time.getDate() + dayOffset);
  return time.toISOString();
}

/** A bar for each of `days`, stacked by the counts of `names` in its `field`. */
function createStackedChart(days, field, names, getStyle) {
  const getCount = (day, name) => day[field][name] ?? 0;
  const [firstTime, lastTime] = [days[0], days.at(-1)].map((day) => Date.parse(day.day));
  const maxTotal = Math.max(1, ...days.map((day) => computeSum(names.map((name) => getCount(day, name)))));
  const slotCount = Math.max((lastTime - firstTime) / DAY_MS + 1, MIN_CHART_DAYS);
  const createBar = (day) => {
    const slotsFromRight = (lastTime - Date.parse(day.day)) / DAY_MS + 1;
    return div({ style: `left: ${100 * (1 - slotsFromRight / slotCount)}%; width: ${85 / slotCount}%` },
      names.filter((name) => getCount(day, name)).map((name) => i({
        style: `${getStyle(name)}; height: ${100 * getCount(day, name) / maxTotal}%`,
        title: `${day.day}: ${formatNumber(getCount(day, name))} ${name}`,
      })));
  };
  const firstDate = new Date(lastTime - (slotCount - 1) * DAY_MS).toISOString().slice(0, 10);
  return [
    div({ class: "stacks" }, small({}, formatNumber(maxTotal)), days.map(createBar)),
    div({ class: "bar aside" }, small({}, firstDate), small({}, days.at(-1).day)),
    p({ class: "chips" }, names.map((name) => span({},
      i({ class: "swatch", style: getStyle(name) }), `${name}: ${formatNumber(computeSum(days.map((day) => getCount(day, name))))}`))),
  ];
}

function createCoilTable(coils) {
  const metadataKeys = METADATA_COLUMNS.filter((key) => coils.some((coil) => coil.metadata[key]));
  return createPanel(null, createTable(["coil", "grade", ...metadataKeys, "line", "started", "length", "coverage", "defects"], coils.map((coil) => [
    a({ href: `#coils?coil=${coil.id}` }, coil.name),
    [coil.override && small({}, "overridden "), createGradeBadge(coil)],
    ...metadataKeys.map((key) => coil.metadata[key] ?? "–"),
    coil.line,
    formatTime(coil.started),
    `${formatNumber(coil.length)} ${coil.units.along}`,
    formatPercent(coil.coverage),
    formatNumber(coil.defects),
  ])));
}

export async function showCoilSearchPage(root, query, signal) {
  const { text, grade, label, product, from, to } = query;
  const filter = { text, grade, label, product, since: from && getLocalMidnight(from), until: to && getLocalMidnight(to, 1) };
  const charts = div({ class: "columns" });
  const pager = new Pager((cursor) => getJson("/coils", { ...filter, after: cursor, limit: PAGE_SIZE }), (coils) => {
    if (coils.length) return createCoilTable(coils);
    if (Object.keys(query).length) return createEmptyState("No coil matches");
    return createEmptyState("No coils yet", "Coils from ", code({}, "millsight line"), " appear here.");
  });
  let trendLabels = [];

  async function refreshPage() {
    const endTime = to ? Date.parse(filter.until) : Date.now();
    const since = filter.since || new Date(endTime - DEFAULT_TREND_DAYS * DAY_MS).toISOString();
    const [days] = await Promise.all([getJson("/trends", { ...filter, since, utc_offset: -new Date().getTimezoneOffset() }), pager.refresh()]);
    trendLabels = [...new Set(days.flatMap((day) => Object.keys(day.classes)))].sort();
    setChildren(charts, days.length > 0 && [
      createPanel("Coils by day", createStackedChart(days, "grades", GRADES, (name) => `background: var(--${name})`)),
      createPanel("Defects by day", createStackedChart(days, "classes", label ? [label] : trendLabels, getClassStyle)),
    ]);
  }

  const [classNames, products] = await Promise.all([getJson("/classes"), getJson("/products"), refreshPage()]);
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  const submitSearch = (values) => {
    const hash = `#coils?${encodeQuery(values)}`;
    if (hash === location.hash) refreshNow();
    else location.hash = hash;
  };
  setChildren(root, createForm({ class: "panel filters" }, submitSearch,
    createField("Coil", input({ name: "text", type: "search", value: text, maxlength: 200, placeholder: "id, customer, order" })),
    products.length > 0 && createField("Product", createSelect({ name: "product" }, [ANY_CHOICE, ...products], product)),
    createField("Grade", createSelect({ name: "grade" }, [ANY_CHOICE, ...GRADES], grade)),
    createField("With class", createSelect({ name: "label" }, [ANY_CHOICE, ...new Set([...classNames, ...trendLabels])], label)),
    createField("From", input({ name: "from", type: "date", value: from })),
    createField("To", input({ name: "to", type: "date", value: to })),
    button({ class: "primary" }, "Search"),
    createLinkButton("Export CSV", buildUrl("/coils.csv", filter))),
  Boolean(from || to) && createRegradePanel(filter, refreshNow), charts, pager.element);
}
