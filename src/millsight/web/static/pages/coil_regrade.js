// Grading the coils of a search again under a file of rules: a preview, and then saving.
import { isAuthenticatedEditor, sendRequest } from "../api.js";
import { createBadge, createField, createHint, createPanel, createTable, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, createForm } from "../feedback.js";
import { formatCount, formatNumber } from "../format.js";
import { createSignInPrompt } from "./sign_in.js";

const { a, button, div, input } = tags;

function createChangeView(coils, isSaved) {
  const changed = coils.filter((coil) => coil.grade !== coil.previous_grade);
  return [
    createHint(`${formatCount(coils.length, "coil")} regraded, ${formatNumber(changed.length)} changed. ${isSaved ? "Saved" : "Not saved"}.`),
    changed.length > 0 && createTable(["coil", "earlier rules", "these rules"], changed.map((coil) => [
      a({ href: `#coils?coil=${coil.id}` }, coil.name), createBadge(coil.previous_grade), createBadge(coil.grade),
    ])),
  ];
}

/** `filter` is the query of the search, and has a date range. */
export function createRegradePanel(filter, refreshPage) {
  if (!isAuthenticatedEditor()) return createPanel("Regrade these coils", createSignInPrompt("regrade coils"));
  const resultContainer = div();
  const requestRegrading = (rules, save) => sendRequest("POST", "/regradings", { query: filter, body: { rules, save } });
  const showPreview = createAction("Not regraded", async ({ file }) => {
    setChildren(resultContainer);
    const rules = await file.text();
    const coils = await requestRegrading(rules, false);
    const saveGrades = createAction("Not saved", async () => {
      if (!confirm("Replace these coils' rules and grades, and tell the plant?")) return;
      setChildren(resultContainer, createChangeView(await requestRegrading(rules, true), true));
      await refreshPage();
    });
    setChildren(resultContainer, createChangeView(coils, false), coils.length > 0 && createHint(createActionButton("Save grades", saveGrades)));
  });
  return createPanel("Regrade these coils",
    createForm({ class: "filters", onchange: () => setChildren(resultContainer) }, showPreview,
      createField("Rules or line.toml", input({ name: "file", type: "file", accept: ".toml", required: true })),
      button({}, "Preview")),
    resultContainer);
}
