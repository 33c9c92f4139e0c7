"use strict";
// Filtering and sorting the inspection report. The state is kept in the URL's fragment, so it
// survives Back and a reload, and can be bookmarked.
const VERDICT_RANKS = { defect: 0, error: 1, review: 2, ok: 3 };
const TEXT_FIELDS = ["label", "score", "text", "sort"];
const CHECKBOX_FIELDS = ["boxes", "heat"];
const filters = getElement("filters");
const verdictButtons = [...document.querySelectorAll(".total")];
const collator = new Intl.Collator("en", { numeric: true });

const listDefects = (card) => card.found.map(parseBoxRow).filter(
  (defect) => !filters.label.value || defect.label === filters.label.value);
const computeArea = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
// Each gives a card's sort key: a number, of which the lowest comes first, or a text.
const SORT_KEYS = {
  size: (card) => -listDefects(card).reduce((area, defect) => Math.max(area, computeArea(defect)), 0),
  count: (card) => -listDefects(card).length,
  class: (card) => (card.found.length ? `0${parseBoxRow(card.found[0]).label}` : "1"),
  name: (card) => card.name,
};

function sortCards(selected, getKey) {
  const entries = selected.map((card) => ({ card, key: getKey(card) }));
  entries.sort(({ key: first }, { key: second }) =>
    (typeof first === "string" ? collator.compare(first, second) : first - second));
  return entries.map(({ card }) => card);
}

const getSelectedVerdict = () => verdictButtons.find((button) => button.ariaPressed === "true")?.dataset.verdict;

function selectVerdict(verdict) {
  for (const button of verdictButtons) button.ariaPressed = String(button.dataset.verdict === verdict);
}

function applyFilters(pageIndex) {
  const verdict = getSelectedVerdict();
  const minScore = Number(filters.score.value);
  const text = filters.text.value.trim().toLowerCase();
  const reachesScore = (card) => (filters.label.value
    ? listDefects(card).some((defect) => defect.score >= minScore)
    : (card.score ?? 0) >= minScore);
  const selected = cards.filter((card) =>
    (!verdict || card.verdict === verdict) && reachesScore(card) && card.name.toLowerCase().includes(text));
  const getKey = SORT_KEYS[filters.sort.value];
  gallery.cards = getKey ? sortCards(selected, getKey) : selected;
  document.body.classList.toggle("without-boxes", !filters.boxes.checked);
  document.body.classList.toggle("with-heat", filters.heat.checked);
  getElement("count").textContent = `${formatCount(selected.length)} images`;
  showPage(pageIndex);
}

function saveState() {
  const state = new URLSearchParams({ verdict: getSelectedVerdict() ?? "", page: gallery.pageIndex + 1 });
  for (const name of TEXT_FIELDS) state.set(name, filters[name].value);
  for (const name of CHECKBOX_FIELDS) state.set(name, filters[name].checked);
  history.replaceState(null, "", `#${state}`);
}

function restoreState() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of state) {
    if (TEXT_FIELDS.includes(name)) filters[name].value = value;
    if (CHECKBOX_FIELDS.includes(name)) filters[name].checked = value === "true";
  }
  selectVerdict(state.get("verdict"));
  applyFilters((parseInt(state.get("page"), 10) || 1) - 1);
}

filters.heat.parentElement.hidden = !cards.some((card) => card.heat);
for (const bar of document.querySelectorAll("[data-class]")) bar.style.cssText += getHueStyle(bar.dataset.class);
for (const button of verdictButtons) {
  button.addEventListener("click", () => {
    selectVerdict(button.ariaPressed === "true" ? null : button.dataset.verdict);
    applyFilters(0);
  });
}
filters.addEventListener("input", () => applyFilters(0));
filters.addEventListener("submit", (event) => event.preventDefault());
cards.sort((first, second) => VERDICT_RANKS[first.verdict] - VERDICT_RANKS[second.verdict] || second.score - first.score);
restoreState();
getElement("gallery").addEventListener("pagechange", saveState);
window.addEventListener("hashchange", restoreState);
