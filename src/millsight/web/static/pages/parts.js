// Parts: each cell's state, counts and yield, and a search with each part's images.
import { buildUrl, encodeQuery, getJson } from "../api.js";
import {
  createBadge, createEmptyState, createField, createHint, createLinkButton, createPanel, createSelect, createTable, setChildren, showDialog, tags,
} from "../dom.js";
import { createAction, createForm, pollPage } from "../feedback.js";
import { formatNumber, formatPercent, formatTime } from "../format.js";
import { Pager } from "../pager.js";
import { createCardView, getClassStyle } from "../report_drawing.js";

const { a, b, button, code, div, h2, h3, i, input, p, span } = tags;
const HOUR_MS = 3_600_000;
const PAGE_SIZE = 50;
const POLL_INTERVAL_MS = 2000;
const ANY_CHOICE = ["", "any"];
const PERIODS = [["1", "last hour"], ["8", "last 8 hours"], ["24", "last 24 hours"], ["168", "last 7 days"], ["all", "any time"]];
const DEFAULT_HOURS = "24";
const CELL_BADGES = { ready: ["ready", "ok"], not_ready: ["not ready", "hold"], silent: ["not responding", "reject"], stopped: ["stopped", "idle"] };
const REJECT_CODES = [
  "defect", "review", "missing_view", "stale_frame", "repeated_frame", "unreadable", "wrong_size", "timeout", "store_unavailable", "overload",
  "invalid_trigger", "superseded", "stopped", "internal_error",
];

const formatCode = (name) => name.replaceAll("_", " ");
const formatSeconds = (time) => new Date(time).toLocaleString("sv");
const createVerdictBadge = (isPass) => createBadge(isPass ? "pass" : "reject", isPass ? "ok" : "reject");

function describeCell({ name, state, problems, updated }) {
  const [title, kind] = CELL_BADGES[state];
  const detail = state === "not_ready" ? problems.join("; ") : state !== "ready" && `since ${formatTime(updated)}`;
  return div({}, b({}, name), " ", createBadge(title, kind), " ", detail);
}

function createTotals(counts) {
  const createTotal = (title, value, kind) => div({ class: `total ${kind}`, style: "flex: 1; min-width: max-content" }, b({}, value), title);
  return div({ class: "totals" },
    createTotal("inspected", formatNumber(counts.total), "idle"),
    createTotal("passed", formatNumber(counts.passed), "ok"),
    createTotal("rejected", formatNumber(counts.rejected), "reject"),
    createTotal("yield", counts.yield == null ? "–" : formatPercent(counts.yield), "idle"));
}

/** A bar for each class of defect and each other cause, which links to its parts. */
function createRejectChart({ codes, classes }, buildHash) {
  const causes = [
    ...Object.entries(classes).map(([label, count]) => ({ title: `defect: ${label}`, count, filter: { code: null, label }, style: getClassStyle(label) })),
    ...Object.entries(codes).filter(([name]) => name !== "defect")
      .map(([name, count]) => ({ title: formatCode(name), count, filter: { code: name, label: null }, style: "background: var(--faint)" })),
  ].sort((first, second) => second.count - first.count);
  return causes.length > 0 && createPanel("Rejects by cause", div({ class: "bars" }, causes.map(({ title, count, filter, style }) => [
    a({ href: buildHash({ ...filter, verdict: null }) }, title),
    i({ style: `${style}; width: ${100 * count / causes[0].count}%` }),
    span({}, formatNumber(count)),
  ])));
}

function describeReview({ objects, who, time }) {
  const finding = objects ? [...new Set(objects.map((object) => object.label))].join(", ") || "clean" : "set aside";
  return `Reviewed by ${who}, ${formatTime(time)}: ${finding}.`;
}

function createViewSection(view, card) {
  return div({},
    h3({}, `${view.name} `, createVerdictBadge(view.code === "ok")),
    createHint(view.reason ?? `Highest defect score: ${view.score.toFixed(2)}`),
    card?.link ? createCardView({ ...card.drawing, link: `${card.link}?side=2048` }, true) : createHint("No image is stored."),
    card?.review && createHint(describeReview(card.review)),
    card?.link && p({}, createLinkButton("Review this image", `#review?picture=${card.id}`, "primary")));
}

const showPartDialog = createAction("Not loaded", async (id) => {
  const part = await getJson(`/parts/${id}`);
  const imageIds = part.views.map((view) => view.picture).filter(Boolean);
  const cards = imageIds.length ? (await getJson("/cards", { id: imageIds })).items : [];
  const facts = [
    part.cell, formatSeconds(part.time), `by ${part.protocol}`, part.sequence != null && `sequence ${part.sequence}`,
    part.latency_ms == null ? "not recorded as answered" : `answered in ${formatNumber(part.latency_ms)} ms`,
  ];
  showDialog(
    h2({}, `${part.part} `, createVerdictBadge(part.verdict === "pass")),
    part.reason && !part.views.some((view) => view.code === part.code) && p({}, part.reason),
    createHint(facts.filter(Boolean).join(", ")),
    div({ class: "columns" }, part.views.map((view) => createViewSection(view, cards.find((card) => card.id === view.picture)))));
});

function createPartTable(parts) {
  return createPanel(null, createTable(["part", "verdict", "cause", "time", "cell", "ms"], parts.map((part) => [
    a({ href: "#parts", onclick: (event) => { event.preventDefault(); showPartDialog(part.id); } }, part.part || "(no id)"),
    createVerdictBadge(part.verdict === "pass"),
    part.verdict === "reject" && span({ title: part.reason }, formatCode(part.code), part.label && `: ${part.label}`),
    formatSeconds(part.time),
    part.cell,
    formatNumber(part.latency_ms),
  ])));
}

export async function showPartsPage(root, query, signal) {
  const { text, cell, verdict, code: rejectCode, label } = query;
  const hours = query.hours ?? (text ? "all" : DEFAULT_HOURS);
  const buildHash = (changes) => `#parts?${encodeQuery({ ...query, ...changes })}`;
  // The yield would mean nothing under a filter by verdict or cause.
  const getCountFilter = () => ({ text, cell, since: Number(hours) > 0 ? new Date(Date.now() - hours * HOUR_MS).toISOString() : null });
  const getFilter = () => ({ ...getCountFilter(), verdict, code: rejectCode, label });
  const [cellPanel, summary] = [div(), div({ class: "columns" })];
  let cells = [];
  let renderedSummary = "";
  const pager = new Pager((cursor) => getJson("/parts", { ...getFilter(), after: cursor, limit: PAGE_SIZE }), (parts) => {
    if (parts.length) return createPartTable(parts);
    if (cells.length) return createEmptyState("No part matches");
    return createEmptyState("No parts yet", "Parts from ", code({}, "millsight parts"), " appear here.");
  });

  async function refreshPage() {
    cells = await getJson("/part-cells");
    const [counts] = await Promise.all([getJson("/part-counts", getCountFilter()), pager.refresh()]);
    setChildren(cellPanel, cells.length > 0 && createPanel(null, cells.map(describeCell)));
    if (JSON.stringify(counts) === renderedSummary) return;
    renderedSummary = JSON.stringify(counts);
    const periodTitle = PERIODS.find(([value]) => value === hours)?.[1] ?? `last ${hours} hours`;
    setChildren(summary, createPanel(`Parts, ${periodTitle}`, createTotals(counts)), createRejectChart(counts, buildHash));
  }

  await refreshPage();
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  const submitSearch = (values) => {
    // A part id is searched for at any time, unless a period was chosen.
    const hash = `#parts?${encodeQuery({ ...values, hours: query.hours || values.hours !== hours ? values.hours : null })}`;
    if (hash === location.hash) refreshNow();
    else location.hash = hash;
  };
  setChildren(root, cellPanel, createForm({ class: "panel filters" }, submitSearch,
    createField("Part id", input({ name: "text", type: "search", value: text, maxlength: 200 })),
    createField("Period", createSelect({ name: "hours" }, PERIODS, hours)),
    cells.length > 1 && createField("Cell", createSelect({ name: "cell" }, [ANY_CHOICE, ...cells.map(({ name }) => name)], cell)),
    createField("Verdict", createSelect({ name: "verdict" }, [ANY_CHOICE, "pass", "reject"], verdict)),
    createField("Cause", createSelect({ name: "code" }, [ANY_CHOICE, ...REJECT_CODES.map((name) => [name, formatCode(name)])], rejectCode)),
    label && createField("Class", createSelect({ name: "label" }, [ANY_CHOICE, label], label)),
    button({ class: "primary" }, "Search"),
    createLinkButton("Export CSV", buildUrl("/parts.csv", getFilter()))), summary, pager.element);
}
