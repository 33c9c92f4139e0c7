// Inspect: upload images, and browse or search their results.
import { encodeQuery, getJson, isEditor } from "../api.js";
import {
  createEmptyState, createField, createHint, createLinkButton, createSelect, createTable, setChildren, showDialog, tags,
} from "../dom.js";
import { createForm } from "../feedback.js";
import { formatCount, formatNumber, formatTime } from "../format.js";
import { Pager } from "../pager.js";
import { createCardView } from "../report_drawing.js";
import { createThumbnail } from "../shapes.js";
import { listDroppedFiles, nameFile, uploadFiles, uploads } from "../uploads.js";

const { a, b, button, div, h2, input, label, p, span } = tags;
const PAGE_SIZE = 60;
const MAX_CARD_ASPECT_RATIO = 3;
const VERDICTS_WORST_FIRST = ["defect", "review", "error", "ok"];
const REVIEW_STATES = [["", "any"], ["unreviewed", "not reviewed"], ["reviewed", "reviewed"], ["set_aside", "set aside"]];

const listLabels = (objects) => [...new Set(objects.map((object) => object.label))].join(", ");

/** What holds for a card: its review if it has one, and otherwise the model's verdict. */
function getOutcome({ review, verdict, score, objects }) {
  if (!review) return { kind: verdict, title: verdict === "defect" ? `defect ${score.toFixed(2)}` : verdict, objects };
  if (!review.objects) return { kind: "idle", title: "set aside", objects: [] };
  if (!review.objects.length) return { kind: "ok", title: "reviewed: clean", objects: [] };
  return { kind: "defect", title: "reviewed:", objects: review.objects };
}

function createHeadline(card) {
  const { title, objects } = getOutcome(card);
  return [b({}, title), ` ${listLabels(objects)}`];
}

function createView(card, isEnlarged) {
  const link = card.link && isEnlarged ? `${card.link}?side=4096` : card.link;
  return card.review ? createThumbnail(link, card.size, getOutcome(card).objects) : createCardView({ ...card.drawing, link }, isEnlarged);
}

function showCardDialog(card) {
  showDialog(
    h2({}, card.source),
    p({ class: getOutcome(card).kind }, createHeadline(card), card.review && ` (${card.review.who}, ${formatTime(card.review.time)})`),
    createView(card, true),
    createHint(`Model ${card.model} gave the verdict ${card.verdict}`, card.reason && `: ${card.reason}`, "."),
    card.objects.length > 0 && createTable(["class", "score", "x0", "y0", "x1", "y1"],
      card.objects.map((object) => [object.label, object.score.toFixed(2), ...object.box])),
    card.link && p({}, createLinkButton("Review this image", `#review?picture=${card.id}`, "primary")));
}

function createCard(card) {
  const aspectRatio = Math.min(Math.max(card.size[0] / card.size[1] || 1, 1), MAX_CARD_ASPECT_RATIO);
  return button({
    class: `card ${getOutcome(card).kind}`, style: `--aspect-ratio: ${aspectRatio}`, title: card.source, onclick: () => showCardDialog(card),
  },
    createView(card, false), span({}, createHeadline(card)), !card.review && card.reason && span({}, card.reason),
    span({ class: "name" }, card.source));
}

function createDropZone(signal) {
  const chooser = input({ type: "file", multiple: true });
  chooser.addEventListener("change", () => {
    uploadFiles([...chooser.files].map(nameFile));
    chooser.value = "";
  });
  const zone = label({ class: "drop" }, b({}, "Drop images or directories here"), "or click to choose. JPEG, PNG, BMP, TIFF, WebP and PGM.", chooser);
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  }, { signal });
  addEventListener("dragleave", () => zone.classList.remove("over"), { signal });
  addEventListener("drop", async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    uploadFiles(await listDroppedFiles(event.dataTransfer));
  }, { signal });
  return zone;
}

/** A page of this tab's uploads, worst first. `offset` is the index of its first record. */
async function loadOwnPage(verdict, offset = 0) {
  const getRank = (record) => VERDICTS_WORST_FIRST.indexOf(record.verdict);
  const records = uploads.records.filter((record) => !verdict || record.verdict === verdict)
    .sort((first, second) => getRank(first) - getRank(second) || second.score - first.score);
  const ids = records.slice(offset, offset + PAGE_SIZE).map((record) => record.id);
  const { items } = ids.length ? await getJson("/cards", { id: ids, limit: PAGE_SIZE }) : { items: [] };
  items.sort((first, second) => ids.indexOf(first.id) - ids.indexOf(second.id));
  return { items, next: offset + PAGE_SIZE < records.length ? offset + PAGE_SIZE : null };
}

export async function showInspectPage(root, query, signal) {
  const { verdict, text, review } = query;
  const isSearch = Boolean(text || review || query.all);
  const showsOwnUploads = () => !isSearch && uploads.records.length > 0;
  const buildHash = (changes) => `#inspect?${encodeQuery({ ...query, ...changes })}`;
  const [totals, statusLine] = [div({ class: "totals" }), createHint()];
  const pager = new Pager(
    (cursor) => showsOwnUploads() ? loadOwnPage(verdict, cursor) : getJson("/cards", { verdict, text, review, after: cursor, limit: PAGE_SIZE }),
    (cards) => {
      if (cards.length) return div({ id: "gallery" }, cards.map(createCard));
      if (verdict || isSearch) return createEmptyState("No image matches");
      return createEmptyState("No images yet", "Results appear here, and are queued under Review.");
    });

  function renderSummary() {
    setChildren(totals, VERDICTS_WORST_FIRST.map((name) => button({
      class: `total ${name}`,
      "aria-pressed": String(verdict === name),
      onclick: () => { location.hash = buildHash({ verdict: verdict === name ? null : name }); },
    }, showsOwnUploads() && b({}, formatNumber(uploads.records.filter((record) => record.verdict === name).length)), name)));
    if (uploads.pendingCount) setChildren(statusLine, `${formatCount(uploads.pendingCount, "image")} still to inspect`);
    else if (!showsOwnUploads()) setChildren(statusLine, "The latest images. The buttons filter by the model's verdict.");
    else setChildren(statusLine, `Your ${formatCount(uploads.records.length, "image")}, worst first. `, a({ href: buildHash({ all: 1 }) }, "Show all"));
  }

  function submitSearch(values) {
    const hash = buildHash({ ...values, all: 1 });
    if (hash === location.hash) pager.refresh([]);
    else location.hash = hash;
  }

  uploads.addEventListener("progress", renderSummary, { signal });
  uploads.addEventListener("done", () => {
    if (isSearch) location.hash = "#inspect";
    else if (uploads.records.length) pager.refresh([]);
  }, { signal });
  renderSummary();
  setChildren(root, isEditor() && createDropZone(signal),
    createForm({ class: "panel filters" }, submitSearch,
      createField("Name", input({ name: "text", type: "search", value: text, maxlength: 200 })),
      createField("Review", createSelect({ name: "review" }, REVIEW_STATES, review)),
      button({ class: "primary" }, "Search")),
    div({ class: "bar" }, totals, statusLine), pager.element);
  await pager.refresh();
}
