// The unsaved objects of one image, with their undo history.
const STORAGE_PREFIX = "millsight draft ";

/** The API paths of the images that have unsaved edits in this tab. */
export function listDraftPaths() {
  return Object.keys(sessionStorage).filter((key) => key.startsWith(STORAGE_PREFIX)).map((key) => key.slice(STORAGE_PREFIX.length));
}

export const discardDraft = (path) => sessionStorage.removeItem(STORAGE_PREFIX + path);

/** Edits are kept in `sessionStorage` until they are saved, so that navigation or a reload loses none. */
export class Draft {
  #undoStack = [];
  #committedObjects;
  /** True if stored edits were based on an older version. The current one is shown, and undo restores them. */
  hasConflict = false;

  /** `target` is the response of GET `path`/review. */
  constructor(path, target) {
    this.path = path;
    this.target = target;
    this.#restore(JSON.stringify(target.objects));
    const storedDraft = JSON.parse(sessionStorage.getItem(STORAGE_PREFIX + path));
    if (!storedDraft) return;
    this.hasConflict = storedDraft.version !== target.version;
    if (this.hasConflict) {
      this.#undoStack.push(JSON.stringify(storedDraft.objects));
    } else {
      this.objects = storedDraft.objects;
      this.selectedObject = this.objects[0];
      this.commit();
    }
  }

  get isModified() {
    return this.#committedObjects !== JSON.stringify(this.target.objects);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  /** Makes the changes to `objects` since the last commit one undo step. */
  commit() {
    const serializedObjects = JSON.stringify(this.objects);
    if (serializedObjects === this.#committedObjects) return;
    this.#undoStack.push(this.#committedObjects);
    this.#committedObjects = serializedObjects;
    this.#persist();
  }

  /** Drops the changes since the last commit. */
  revert() {
    this.#restore(this.#committedObjects);
  }

  undo() {
    if (!this.canUndo) return;
    this.#restore(this.#undoStack.pop());
    this.#persist();
  }

  addObject(object) {
    this.objects.push(object);
    this.selectedObject = object;
  }

  removeSelected() {
    this.objects = this.objects.filter((object) => object !== this.selectedObject);
    this.selectedObject = this.objects[0];
  }

  selectNext() {
    this.selectedObject = this.objects[(this.objects.indexOf(this.selectedObject) + 1) % this.objects.length];
  }

  restoreModelObjects() {
    this.objects = structuredClone(this.target.found);
    this.selectedObject = this.objects[0];
  }

  #restore(serializedObjects) {
    const selectedIndex = this.objects?.indexOf(this.selectedObject);
    this.#committedObjects = serializedObjects;
    this.objects = JSON.parse(serializedObjects);
    this.selectedObject = this.objects[selectedIndex] ?? this.objects[0];
  }

  #persist() {
    if (!this.isModified) return discardDraft(this.path);
    sessionStorage.setItem(STORAGE_PREFIX + this.path, JSON.stringify({ version: this.target.version, objects: this.objects }));
  }
}

addEventListener("beforeunload", (event) => listDraftPaths().length > 0 && event.preventDefault());
