// Uploads, which continue and report their failures when the Inspect page is left.
import { sendRequest, sleep } from "./api.js";
import { showError } from "./feedback.js";
import { formatCount } from "./format.js";

const CONCURRENT_UPLOAD_COUNT = 6;
const OVERLOAD_DELAY_MS = 1000;
const MAX_LISTED_FAILURES = 3;
const MAX_NAME_LENGTH = 500;

/** `records` are this tab's results. The object dispatches "progress" for each file, and "done" when none is pending. */
export const uploads = Object.assign(new EventTarget(), { records: [], pendingCount: 0 });
let failures = [];

async function uploadFile({ file, name }) {
  for (;;) {
    try {
      return await sendRequest("POST", "/pictures", { query: { name: name.slice(-MAX_NAME_LENGTH) }, body: file });
    } catch (error) {
      if (error.status !== 429) throw error;
      await sleep(OVERLOAD_DELAY_MS);
    }
  }
}

function reportFailure(namedFile, error) {
  failures.push({ ...namedFile, message: error.message });
  const examples = failures.slice(0, MAX_LISTED_FAILURES).map(({ name, message }) => `${name}: ${message}`);
  showError("uploads", `${formatCount(failures.length, "file")} not inspected. ${examples.join(" ")}`, () => {
    const failedFiles = failures;
    failures = [];
    uploadFiles(failedFiles);
  });
}

/** Each of `namedFiles` is `{file, name}`. */
export async function uploadFiles(namedFiles) {
  const sharedIterator = namedFiles.values();
  uploads.pendingCount += namedFiles.length;
  await Promise.all(Array.from({ length: CONCURRENT_UPLOAD_COUNT }, async () => {
    for (const namedFile of sharedIterator) {
      try {
        uploads.records.push(await uploadFile(namedFile));
      } catch (error) {
        reportFailure(namedFile, error);
      }
      uploads.pendingCount -= 1;
      uploads.dispatchEvent(new Event("progress"));
    }
  }));
  if (!uploads.pendingCount) uploads.dispatchEvent(new Event("done"));
}

export const nameFile = (file) => ({ file, name: file.name });

async function listEntryFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, name: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  let namedFiles = [];
  for (;;) {
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return namedFiles;
    namedFiles = namedFiles.concat((await Promise.all(entries.map(listEntryFiles))).flat());
  }
}

/** The files of a drop event's `dataTransfer`, each named by its path from the dropped directory. */
export async function listDroppedFiles(dataTransfer) {
  const fileLists = [...dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? listEntryFiles(entry) : [nameFile(item.getAsFile())];
  });
  return (await Promise.all(fileLists)).flat();
}

addEventListener("beforeunload", (event) => uploads.pendingCount > 0 && event.preventDefault());
