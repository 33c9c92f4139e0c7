// A coil's override form, and the history of its grades and decisions.
import { isAuthenticatedEditor, postJson } from "../api.js";
import { createBadge, createField, createHint, createPanel, createSelect, createTable, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, createForm, showStatus } from "../feedback.js";
import { formatTime } from "../format.js";
import { GRADES } from "./grades.js";
import { createSignInPrompt } from "./sign_in.js";

const { a, button, div, input } = tags;

/** A null `grade` returns the coil to its rules. */
async function saveOverride(coil, grade, why) {
  await postJson(`/coils/${coil.id}/overrides`, { grade, why, based_on: coil.version });
  showStatus(`Saved. The coil's grade is ${grade ?? coil.by_rules}.`);
}

export class OverridePanel {
  #form;
  #coil = null;
  #editedCoil = null;
  #hint = div();

  constructor(refreshPage) {
    const submit = createAction("Not saved", async ({ grade, why }, form) => {
      try {
        await saveOverride(this.#editedCoil ?? this.#coil, grade === "rules" ? null : grade, why);
        form.reset();
      } catch (error) {
        if (error.status === 409) this.#editedCoil = null;
        throw error;
      } finally {
        await refreshPage();
      }
    });
    // The decision is based on the coil as it was when the user began to enter it.
    const listeners = { oninput: () => { this.#editedCoil ??= this.#coil; }, onreset: () => { this.#editedCoil = null; } };
    this.#form = createForm({ class: "filters override", ...listeners }, submit,
      createField("Grade", createSelect({ name: "grade", required: true }, [["", "choose"], ...GRADES, ["rules", "by the rules"]])),
      createField("Why", input({ name: "why", required: true, maxlength: 2000 })),
      button({ class: "primary" }, "Override"));
    this.element = createPanel("Override", this.#hint, isAuthenticatedEditor() && this.#form);
  }

  update(coil) {
    this.#coil = coil;
    this.#form.hidden = !coil.by_rules;
    setChildren(this.#hint, createHint(coil.by_rules ? `The rules' grade is ${coil.by_rules}.` : "A coil can be overridden once it is graded."),
      createSignInPrompt("override this grade"));
  }
}

function describeOverride({ grade, by_rules: rulesGrade, why, suspension }) {
  if (suspension) return `New evidence: ${why}`;
  if (!grade) return `Returned to the rules, which gave ${rulesGrade}: ${why}`;
  return ["Overridden to ", createBadge(grade), ` where the rules gave ${rulesGrade}: ${why}`];
}

function describeChange({ number, action, label, previous_label: previousLabel }) {
  if (action === "relabelled") return `relabelled defect ${number} from ${previousLabel} to ${label}`;
  return `${action.replace("_", " ")} defect ${number} (${label})`;
}

function describeEvent(coil, event) {
  if (event.override) return describeOverride(event.override);
  if (event.kind === "grading") return ["The rules gave ", createBadge(event.grade), " ", event.reasons.join("; ")];
  const { defect_id: defectId, changes } = event.review;
  return [event.kind === "undo" ? "Undid: " : "Review: ", a({ href: `#review?coil=${coil.id}&defect=${defectId}` }, changes.map(describeChange).join("; "))];
}

async function undoOverride(coil) {
  // The evidence may have grown since the previous override, so one more lenient than the rules is not restored.
  const previousGrade = coil.overrides.at(-2)?.grade;
  const grade = previousGrade && GRADES.indexOf(previousGrade) >= GRADES.indexOf(coil.by_rules) ? previousGrade : null;
  if (confirm(`Undo this override? The coil's grade becomes ${grade ?? coil.by_rules}.`)) {
    await saveOverride(coil, grade, "the previous decision was undone");
  }
}

async function undoReview(review) {
  if (!confirm(`Undo this review? It ${review.changes.map(describeChange).join("; ")}.`)) return;
  const { grade } = await postJson(`/reviews/${review.id}/undo`);
  showStatus(grade ? `Undone. The coil's grade is ${grade}.` : "Undone.");
}

/** `events` are the items of GET /coils/{id}/history, newest first. */
export function createHistoryTable(coil, events, refreshPage) {
  if (!events.length) return createHint("Nothing has been decided yet.");
  const createUndoButton = (event) => createActionButton("Undo", createAction("Not undone", async () => {
    await (event.override ? undoOverride(coil) : undoReview(event.review));
    await refreshPage();
  }));
  return createTable(["when", "who", "what"], events.map((event) => [
    formatTime(event.time),
    event.who,
    [describeEvent(coil, event), " ", event.can_undo && isAuthenticatedEditor() && createUndoButton(event)],
  ]));
}
