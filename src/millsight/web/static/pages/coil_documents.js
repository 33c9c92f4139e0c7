// One coil's certificate and cut plan.
import { buildUrl, getJson } from "../api.js";
import { createField, createHint, createLinkButton, createNotice, createPanel, createTable, setChildren, tags } from "../dom.js";
import { createAction, createForm } from "../feedback.js";
import { formatNumber, formatPercent } from "../format.js";
import { createGradeBadge } from "./grades.js";

const { b, button, div, h2, i, input, small } = tags;
const ISSUER_KEY = "millsight.issuer";
const MAX_SHOWN_PIECES = 500;

function createCertificatePanel(path) {
  const download = ({ issuer }) => {
    localStorage.setItem(ISSUER_KEY, issuer);
    location.assign(buildUrl(`${path}/certificate.pdf`, { issuer }));
  };
  return createPanel("Certificate",
    createForm({ class: "filters" }, download,
      createField("Issuer", input({ name: "issuer", value: localStorage.getItem(ISSUER_KEY), size: 34, maxlength: 200, placeholder: "the station's default" })),
      button({ class: "primary" }, "Download PDF")),
    createHint("Only a released coil gets a certificate. For any other, the PDF is a report that says why not."));
}

function createPieceBar(plan) {
  const toPercent = (length) => `${100 * length / plan.length}%`;
  const createPiece = (piece) => i({
    style: `position: absolute; inset-block: 0; left: ${toPercent(piece.from)}; width: ${toPercent(piece.length)}; min-width: 2px;
      background: var(--release); border-right: 1px solid var(--card); print-color-adjust: exact`,
  });
  return [
    div({ role: "img", "aria-label": "The pieces, from head to tail", style: "position: relative; height: 34px; background: #f3c9c9" },
      plan.pieces.map(createPiece)),
    div({ class: "bar aside" }, small({}, "head"), small({}, "green: pieces; red: scrap"), small({}, "tail")),
  ];
}

function createPlanView(plan, csvUrl) {
  const formatLength = (length) => `${formatNumber(length, plan.unit === "m" ? 3 : 0)} ${plan.unit}`;
  const facts = {
    yield: formatPercent(plan.yield),
    pieces: formatNumber(plan.pieces.length),
    "good length": formatLength(plan.good_length),
    scrap: formatLength(plan.scrap_length),
    rules: plan.rules,
  };
  const rows = plan.pieces.slice(0, MAX_SHOWN_PIECES).map((piece, index) => [index + 1, ...[piece.from, piece.to, piece.length].map(formatLength)]);
  return [
    plan.notices.map((notice) => createNotice(notice)),
    div({ class: "facts" }, Object.entries(facts).map(([title, value]) => div({}, small({}, title), b({}, value)))),
    createPieceBar(plan),
    rows.length > 0 && [
      createTable(["piece", "from", "to", "length"], rows),
      createHint(createLinkButton("Export CSV", csvUrl), rows.length < plan.pieces.length && ` The table shows the first ${rows.length} pieces.`),
    ],
  ];
}

export async function showCoilDocumentsPage(root, query) {
  const path = `/coils/${Number(query.coil)}`;
  const planContainer = div({ style: "margin-top: 14px" });
  async function showPlan(values) {
    setChildren(planContainer);
    setChildren(planContainer, createPlanView(await getJson(`${path}/cut-plan`, values), buildUrl(`${path}/cut-plan.csv`, values)));
  }

  // The empty span of the map leaves out nearly all defects.
  const [coil] = await Promise.all([getJson(path, { start: -1, end: -1 }), showPlan({})]);
  const createLengthField = (title, name) => createField(`${title}, ${coil.units.along}`, input({ name, type: "number", min: 0, step: "any", value: 0, style: "width: 9em" }));
  setChildren(root,
    div({ class: "bar" }, h2({ class: "title" }, coil.coil, " ", createGradeBadge(coil)), createLinkButton("Show its map", `#coils?coil=${coil.id}`)),
    createCertificatePanel(path),
    createPanel("Cut plan",
      createForm({ class: "filters" }, createAction("Not planned", showPlan),
        createLengthField("Minimum length", "min_length"), createLengthField("Margin", "margin"), button({ class: "primary" }, "Plan")),
      planContainer));
}
