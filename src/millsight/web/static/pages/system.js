// System: the health of the lines, the outbox and the disks; backups, retention and checks.
import { buildUrl, getJson, isAuthenticatedEditor, postJson, sendRequest } from "../api.js";
import { createBadge, createField, createHint, createNotice, createPanel, createTable, setChildren, tags } from "../dom.js";
import { createAction, createActionButton, createForm, pollPage, showStatus } from "../feedback.js";
import { capitalize, formatCount, formatNumber, formatPercent, formatTime } from "../format.js";
import { createSignInPrompt } from "./sign_in.js";

const { b, button, code, div, h2, input, p, section, small, span } = tags;
const POLL_INTERVAL_MS = 2000;
const KINDS_BY_LEVEL = { ok: "ok", warning: "hold", failed: "defect" };
const TITLES_BY_LEVEL = { ok: "Healthy", warning: "Needs attention", failed: "Failed" };
const KINDS_BY_STATE = { running: "ok", silent: "defect", not_ready: "defect" };
/** @type {[number, string][]} */
const AGE_UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];
const RECORD_NOUNS = { coils: "coil", parts: "part", alarms: "alarm", pictures: "upload" };

const createLevelBadge = (level) => createBadge(level, KINDS_BY_LEVEL[level]);
const createFinding = (level, ...text) => p({ class: "finding" }, createLevelBadge(level), span({}, text));
const createFact = (title, value) => div({}, small({}, title), b({}, value));
const formatBytes = (count) => (count < 1e9 ? `${formatNumber(count / 1e6, 1)} MB` : `${formatNumber(count / 1e9, 1)} GB`);

function formatAge(seconds) {
  const [unitSeconds, unit] = AGE_UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${formatNumber(Math.floor(seconds / unitSeconds))} ${unit}`;
}

function describeDeletion({ records, directory_count: directoryCount }) {
  const counts = Object.entries(records).filter(([, count]) => count).map(([name, count]) => formatCount(count, RECORD_NOUNS[name] ?? name));
  if (directoryCount) counts.push(`the files of ${formatCount(directoryCount, "coil")}`);
  return counts.join(", ");
}

function describeEvent({ kind, details }) {
  if (kind === "backup") return [`Backed up ${formatBytes(details.byte_count)} to `, code({}, details.directory), details.warnings.map((text) => small({}, text))];
  if (kind === "restore") return `Restored the backup of ${formatTime(details.backup_time)}`;
  if (kind === "prune") return `Deleted ${describeDeletion(details)}`;
  return `Removed the line ${details.line}`;
}

function describeRetention(host) {
  const limits = [host?.record_days && `records ${host.record_days} d`, host?.output_days && `files ${host.output_days} d`];
  return limits.filter(Boolean).join(", ") || "off";
}

function createOverview({ health, ...system }) {
  return section({ class: "panel" },
    h2({}, "System ", createBadge(TITLES_BY_LEVEL[health.status], KINDS_BY_LEVEL[health.status])),
    health.problems.map((problem) => createFinding(problem.level, capitalize(problem.text))),
    div({ class: "facts" },
      createFact("Millsight", system.version),
      createFact("Station", `${system.host}, ${formatCount(system.core_count, "core")}`),
      createFact("Memory available", formatBytes(system.available_memory_bytes)),
      createFact("Last backup", health.backup_age_seconds == null ? "none" : `${formatAge(health.backup_age_seconds)} ago`),
      createFact(`Store, ${formatBytes(system.store_bytes)}`, system.store)));
}

function createLinesPanel({ health, line_hosts: hosts }) {
  const rows = health.lines.map((line) => {
    const host = hosts.find((entry) => entry.line === line.name);
    const isInspectingStrip = line.kind === "strip" && line.state === "running";
    return [line.name, createBadge(line.state.replace("_", " "), KINDS_BY_STATE[line.state] ?? "idle"),
      `${formatAge(line.heartbeat_age_seconds)} ago`, isInspectingStrip ? formatPercent(line.coverage) : "–",
      isInspectingStrip ? formatNumber(line.megapixels_per_second, 1) : "–", formatNumber(line.alarm_count), host?.host ?? "–", describeRetention(host)];
  });
  return createPanel("Lines", rows.length
    ? createTable(["line", "state", "heartbeat", "coverage", "megapixels/s", "alarms", "PC", "retention"], rows)
    : createHint("No line has run on this store."));
}

function createOutboxPanel(backlogs) {
  const rows = backlogs.map((backlog) => [backlog.line, backlog.receiver, formatNumber(backlog.message_count),
    backlog.message_count ? formatAge(backlog.oldest_age_seconds) : "–", formatNumber(backlog.rejected_count)]);
  return createPanel("Outbox", rows.length ? createTable(["line", "receiver", "waiting", "oldest", "rejected"], rows) : createHint("No line has a receiver."));
}

function createDisksPanel(disks) {
  return createPanel("Disks", createTable(["for", "free", "size", "used"], disks.map((disk) => [
    disk.line ? `${disk.purpose} of ${disk.line}` : disk.purpose, formatBytes(disk.free_bytes), formatBytes(disk.total_bytes),
    `${formatNumber(100 - 100 * disk.free_bytes / (disk.total_bytes || 1))} %`])));
}

function createEventsPanel({ events, job }) {
  const subject = job && (job.kind === "backup" ? "backup" : "deletion");
  return createPanel("Maintenance log",
    job?.state === "running" && createNotice(`A ${subject} has been running since ${formatTime(job.started)}.`),
    job?.state === "failed" && createFinding("failed", `The ${subject} of ${formatTime(job.started)}: ${job.error}`),
    events.length
      ? div({ class: "history" }, createTable(["when", "who", "what"], events.map((event) => [formatTime(event.time), event.username, describeEvent(event)])))
      : createHint("Nothing has been backed up, restored or deleted."));
}

async function pruneAfterConfirmation(values) {
  const limits = Object.fromEntries(Object.entries(values).filter(([, days]) => days).map(([name, days]) => [name, Number(days)]));
  const preview = await getJson("/system/pruning", limits);
  const description = describeDeletion(preview);
  const heldText = preview.held_count ? ` ${formatCount(preview.held_count, "held coil")} will stay.` : "";
  if (!description) showStatus(`Nothing can be deleted.${heldText}`);
  else if (confirm(`Delete ${description}? This cannot be undone.${heldText}`)) await postJson("/system/pruning", limits);
}

function createActionPanels(system, actions, lineRemoval) {
  const createDaysInput = (name) => input({ name, type: "number", min: 0.001, max: 36500, step: "any" });
  return [
    createPanel("Backup", createActionButton("Back up now", actions.backUp, { class: "primary" }),
      createHint("It goes into ", code({}, system.backup_directory), ". Copy it to another PC. ", code({}, "millsight restore"), " restores it.")),
    createPanel("Delete old results",
      createForm({ class: "filters" }, actions.prune, createField("Records older than, days", createDaysInput("record_days")),
        createField("Coil files older than, days", createDaysInput("output_days")), button({}, "Delete…")),
      createHint("Held coils are never deleted. You see the counts before you confirm.")),
    createPanel("Add or remove a line",
      createForm({ class: "filters" }, (values) => location.assign(buildUrl("/system/setup.zip", values)),
        createField("Name", input({ name: "name", required: true, maxlength: 100, pattern: "[^\\/\\\\+#]+" })),
        createField("Source", input({ name: "source", placeholder: "frames", maxlength: 200 })), button({}, "Download its files")),
      createHint("A commented line.toml, and service definitions for systemd and Windows."), lineRemoval),
  ];
}

export async function showSystemPage(root, _query, signal) {
  const [state, events, checkResults, lineRemoval] = [div(), div(), div(), div({ class: "filters" })];
  const createRefreshingAction = (failureTitle, action) => createAction(failureTitle, async (...values) => {
    await action(...values);
    await refreshNow();
  });
  const actions = {
    backUp: createRefreshingAction("Not backed up", async () => {
      await postJson("/system/backups");
      showStatus("The backup has started. The maintenance log shows its outcome.");
    }),
    prune: createRefreshingAction("Nothing deleted", pruneAfterConfirmation),
    check: createAction("Not checked", async () => {
      const checks = await postJson("/system/checks");
      setChildren(checkResults, checks.map((check) => createFinding(check.status, b({}, check.subject), " ", check.text)));
    }),
    removeLine: createRefreshingAction("Not removed", (line) => (
      confirm(`Stop monitoring ${line}? Its coils stay, and it reappears when it starts.`) && sendRequest("DELETE", "/system/lines", { query: { line } }))),
  };
  let removableNames = null;

  async function refreshPage() {
    const system = await getJson("/system");
    // A redraw must not undo the scrolling of a wide table.
    const listScrollers = () => [...root.querySelectorAll(".table-scroller")];
    const offsets = listScrollers().map((element) => element.scrollLeft);
    setChildren(state, createOverview(system), createLinesPanel(system),
      div({ class: "columns" }, createOutboxPanel(system.health.outbox), createDisksPanel(system.health.disks)));
    setChildren(events, createEventsPanel(system));
    listScrollers().forEach((element, index) => { element.scrollLeft = offsets[index] ?? 0; });
    const names = system.health.lines.filter((line) => ["silent", "stopped"].includes(line.state)).map((line) => line.name);
    if (JSON.stringify(names) !== removableNames) {
      removableNames = JSON.stringify(names);
      setChildren(lineRemoval, names.map((name) => createActionButton(`Remove ${name}`, () => actions.removeLine(name))));
    }
    return system;
  }

  const system = await refreshPage();
  const refreshNow = pollPage(root, signal, POLL_INTERVAL_MS, refreshPage);
  setChildren(root, div({ class: "system" }, state, createSignInPrompt("back up, delete old results or run checks"),
    isAuthenticatedEditor() && [
      div({ class: "columns actions" }, createActionPanels(system, actions, lineRemoval)),
      createPanel("Checks", createActionButton("Check this PC, the store and the receivers", actions.check), checkResults),
    ], events));
}
