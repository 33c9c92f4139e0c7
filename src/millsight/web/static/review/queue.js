// The images to review, their order, and the two lists that show them.
import { buildUrl, getJson, postJson } from "../api.js";
import { createHint, setChildren, tags } from "../dom.js";
import { formatNumber } from "../format.js";
import { createSwatch } from "../report_drawing.js";
import { createThumbnail } from "../shapes.js";
import { discardDraft, listDraftPaths } from "./draft.js";

const { b, button, div, em, span } = tags;
const THUMBNAIL_SIDE = 200;

/** An entry has the API `path` of its image, and optionally `group`, `isSaved` and the fields of a queued item. */
export class ReviewQueue {
  groupList = div({ class: "groups" });
  thumbnailStrip = div({ class: "thumbnails" });
  entries = [];
  index = 0;
  #coilId;
  #openIndex;
  #groups = [];
  #reviewedCount = 0;
  #skippedPaths = new Set();

  /** `coilId` may restrict the queue to one coil. `openIndex` is called when the user picks an entry. */
  constructor(coilId, openIndex) {
    [this.#coilId, this.#openIndex] = [coilId, openIndex];
  }

  get currentEntry() {
    return this.entries[this.index];
  }

  /** Reloads the queue, with `leadingEntries` and then any other image that has unsaved edits before it. */
  async load(leadingEntries) {
    const { groups, reviewed } = await getJson("/queue", { coil: this.#coilId });
    const queuedEntries = groups.flatMap((group) => group.items.map((item) => ({ ...item, group, path: `/${item.kind}s/${item.id}` })));
    const findQueuedEntry = (path) => queuedEntries.find((entry) => entry.path === path);
    const draftEntries = listDraftPaths().filter((path) => !this.#coilId && !findQueuedEntry(path)).map((path) => ({ path }));
    const entriesByPath = new Map();
    for (const entry of [...leadingEntries, ...draftEntries, ...queuedEntries]) {
      if (!entriesByPath.has(entry.path)) entriesByPath.set(entry.path, findQueuedEntry(entry.path) ?? entry);
    }
    [this.entries, this.#groups, this.#reviewedCount] = [[...entriesByPath.values()], groups, reviewed];
  }

  markCurrentSkipped() {
    if (this.currentEntry) this.#skippedPaths.add(this.currentEntry.path);
  }

  /** The index of the next unsaved entry, which is `entries.length` if there is none. */
  findNextIndex() {
    const index = this.entries.findIndex((entry, entryIndex) => entryIndex > this.index && !entry.isSaved);
    return index < 0 ? this.entries.length : index;
  }

  /** The current entry, and the others of its group that are neither saved nor skipped. */
  listConfirmableEntries() {
    const { group } = this.currentEntry;
    const isConfirmable = (entry) => group && entry.group === group && !entry.isSaved && !this.#skippedPaths.has(entry.path);
    return this.entries.filter((entry) => entry === this.currentEntry || isConfirmable(entry));
  }

  /** Saves `objects` as the review of `entry`, if it is still at `version`. Null `objects` set it aside. */
  async saveReview(entry, version, objects) {
    const review = await postJson(`${entry.path}/review`, {
      objects: objects && objects.map(({ label, box, defect, mask }) => ({ label, box, defect, mask })),
      based_on: version,
    });
    discardDraft(entry.path);
    if (!entry.isSaved && entry.group) {
      this.#reviewedCount += objects ? 1 : 0;
      entry.group.waiting -= 1;
    }
    entry.isSaved = true;
    return review;
  }

  render() {
    const currentGroup = this.currentEntry?.group;
    const listMembers = (group) => this.entries.filter((entry) => group && entry.group === group);
    const openEntry = (entry) => this.#openIndex(this.entries.indexOf(entry));
    const createGroupButton = (group, members) => button({
      "aria-current": String(group === currentGroup),
      onclick: () => openEntry(members.find((entry) => !entry.isSaved) ?? members[0]),
    }, b({}, group.label && createSwatch(group.label), group.name), span({}, group.why), em({}, formatNumber(group.waiting)));
    const draftPaths = listDraftPaths();
    setChildren(this.groupList,
      createHint(`${formatNumber(this.#reviewedCount)} reviewed`, draftPaths.length > 0 && `, ${draftPaths.length} with unsaved edits`),
      this.#groups.map((group) => createGroupButton(group, listMembers(group))));

    const members = listMembers(currentGroup);
    for (const [index, entry] of members.entries()) {
      entry.thumbnail ??= button({ "aria-label": `Image ${index + 1} of the group`, onclick: () => openEntry(entry) },
        createThumbnail(buildUrl(`${entry.path}/view`, { side: THUMBNAIL_SIDE }), entry.size, entry.found));
      entry.thumbnail.ariaCurrent = String(entry === this.currentEntry);
      entry.thumbnail.classList.toggle("saved", Boolean(entry.isSaved));
      entry.thumbnail.classList.toggle("unsaved-edits", draftPaths.includes(entry.path));
    }
    if (!members[0]?.thumbnail.isConnected) setChildren(this.thumbnailStrip, members.map((entry) => entry.thumbnail));
  }
}
