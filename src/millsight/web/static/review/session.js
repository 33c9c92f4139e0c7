// The state of the Review page: which image is open, and whether a decision may be taken on it.
import { getJson, isAuthenticatedEditor, isEditor, postJson, sleep } from "../api.js";
import { clearError, createAction, showError, showStatus } from "../feedback.js";
import { discardDraft, Draft } from "./draft.js";
import { Editor } from "./editor.js";
import { askToConfirmGroup } from "./group_dialog.js";
import { ReviewQueue } from "./queue.js";

// A repeated click or key press must not decide on an image that nobody has had time to see.
const MIN_DISPLAY_MS = 400;
const CONFLICT_ERROR_KEY = "review conflict";

function announceGrade(verb, { grade }) {
  showStatus(grade ? `${verb}. The coil's grade is ${grade}.` : `${verb}.`);
}

export class ReviewSession {
  draft = null;
  editor = null;
  loadError = null;
  isBusy = false;
  #isImageSeen = false;
  #lastSavedPath = null;
  #onChange;
  #signal;

  /** `onChange` is called after every change of state. `signal` aborts when the page is left. */
  constructor(coilId, initialLabel, onChange, signal) {
    [this.#onChange, this.#signal] = [onChange, signal];
    this.settings = { label: initialLabel, tool: null, isReadOnly: !isEditor() };
    this.queue = new ReviewQueue(coilId, (index) => this.openIndex(index));
    signal.addEventListener("abort", () => clearError(CONFLICT_ERROR_KEY));
  }

  get canEdit() {
    return Boolean(this.draft) && !this.settings.isReadOnly && !this.isBusy && !this.editor.isDragging;
  }

  get canDecide() {
    return this.canEdit && this.#isImageSeen;
  }

  /** The review that holds for the open image, if any. */
  get latestReview() {
    return this.draft?.target.reviews.find((review) => review.latest);
  }

  /** Applies `change` to the draft as one undo step. */
  edit(change) {
    if (!this.canEdit) return;
    change(this.draft, this.editor);
    this.draft.commit();
    this.#onChange();
  }

  openIndex(index) {
    return this.#runExclusively("Not loaded", () => this.#open(index));
  }

  skip() {
    if (this.isBusy) return;
    this.queue.markCurrentSkipped();
    this.openIndex(this.queue.index + 1);
  }

  /** Saves `objects` as all that the image shows. Null sets the image aside. */
  save(objects) {
    if (!this.canDecide) return;
    this.#runExclusively("Not saved", async () => {
      await this.#saveEntry(this.queue.currentEntry, this.draft.target.version, objects);
      await this.#open(this.queue.findNextIndex());
    });
  }

  confirmGroup() {
    if (!this.canDecide) return;
    this.#runExclusively("Not saved", async () => {
      const confirmations = await askToConfirmGroup(this.queue.listConfirmableEntries(), this.#signal);
      for (const { entry, version, objects } of confirmations) await this.#saveEntry(entry, version, objects);
      if (this.queue.currentEntry.isSaved && confirmations.length) await this.#open(this.queue.findNextIndex());
    });
  }

  undoLatestReview() {
    if (!this.canDecide) return;
    this.#runExclusively("Not undone", async () => {
      announceGrade("Undone", await postJson(`/reviews/${this.latestReview.id}/undo`));
      this.#lastSavedPath = null;
      await this.queue.load([{ path: this.queue.currentEntry.path }]);
      await this.#open(0);
    });
  }

  /** Requests that arrive while `action` runs are dropped: they were aimed at what it replaces. */
  async #runExclusively(failureTitle, action) {
    if (this.isBusy) return;
    this.isBusy = true;
    this.#onChange();
    await createAction(failureTitle, action)();
    this.isBusy = false;
    this.#onChange();
  }

  async #saveEntry(entry, version, objects) {
    try {
      announceGrade("Saved", await this.queue.saveReview(entry, version, objects));
      this.#lastSavedPath = entry.path;
    } catch (error) {
      if (error.status === 409) await this.#open(this.queue.entries.indexOf(entry));
      throw error;
    }
  }

  async #open(index) {
    [this.draft, this.editor, this.loadError, this.#isImageSeen] = [null, null, null, false];
    clearError(CONFLICT_ERROR_KEY);
    try {
      if (index >= this.queue.entries.length) {
        // The last saved image stays in front, so that Back still leads to it.
        const leadingEntries = this.#lastSavedPath ? [{ path: this.#lastSavedPath, isSaved: true }] : [];
        this.queue.index = this.queue.entries.length;
        await this.queue.load(leadingEntries);
        index = leadingEntries.length;
      }
      this.queue.index = Math.max(index, 0);
      if (this.queue.currentEntry) await this.#loadEntry(this.queue.currentEntry);
    } catch (error) {
      if (error.status === 404) discardDraft(this.queue.currentEntry?.path);
      this.loadError = error.message;
    }
  }

  async #loadEntry({ path }) {
    const target = await getJson(`${path}/review`);
    const draft = new Draft(path, target);
    const editor = new Editor(draft, this.settings, this.#onChange);
    if (!await editor.imageLoaded) throw new Error("The image did not load.");
    this.settings.isReadOnly = !(target.coil ? isAuthenticatedEditor() : isEditor());
    [this.draft, this.editor] = [draft, editor];
    if (draft.hasConflict && !this.#signal.aborted) {
      discardDraft(path);
      showError(CONFLICT_ERROR_KEY, "This image is shown as someone else has saved it. Undo brings back your edits.");
    }
    sleep(MIN_DISPLAY_MS).then(() => {
      if (this.editor !== editor) return;
      this.#isImageSeen = true;
      this.#onChange();
    });
  }
}
