// Keyboard shortcuts. They follow the key's position where its character is not Latin, so any layout works.
import { tags } from "../dom.js";

const { dd, dl, dt, kbd } = tags;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const COMMANDS_BY_KEY = new Map(Object.entries({
  enter: "save", f: "saveClean", d: "setAside", g: "confirmGroup", c: "findClass", x: "deleteBox", delete: "deleteBox",
  s: "selectNextBox", b: "addBox", u: "undo", h: "toggleBoxes", j: "skip", k: "goBack", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut",
}));
const DESCRIPTIONS = [
  ["Enter", "save as shown"], ["F", "save as clean"], ["D", "set aside: unusable"], ["G", "confirm the group"],
  ["1 – 9", "class of new boxes"], ["Shift 1 – 9", "relabel the box"], ["C", "find or add a class"], ["X", "delete the box"],
  ["S", "next box"], ["B", "add a box (or drag)"], ["Arrows", "move; Shift resizes"], ["J, K", "skip; go back"],
  ["U, H", "undo; hide boxes"], ["+, -", "zoom"],
];

export function createShortcutList(omittedKeys = []) {
  const descriptions = DESCRIPTIONS.filter(([key]) => !omittedKeys.includes(key));
  return dl({ class: "shortcuts" }, descriptions.map(([key, meaning]) => [dt({}, kbd({}, key)), dd({}, meaning)]));
}

function findCommand(event, commands) {
  if (event.key in ARROW_DIRECTIONS) return () => commands.nudgeBox(ARROW_DIRECTIONS[event.key], event.shiftKey);
  const digit = /^Digit([1-9])$/.exec(event.code)?.[1] ?? /^[1-9]$/.exec(event.key)?.[0];
  if (digit) return () => (event.shiftKey ? commands.relabelByIndex : commands.selectClassByIndex)(Number(digit) - 1);
  const isLatin = /^[ -~]+$/.test(event.key);
  const key = isLatin ? event.key : event.code.replace(/^Key/, "");
  return !event.repeat && commands[COMMANDS_BY_KEY.get(key.toLowerCase())];
}

/** Calls the functions of `commands` on their keys until `signal` aborts. */
export function bindShortcuts(commands, signal) {
  addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.key === "Escape") target.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("input, select") || document.querySelector("dialog[open]")) return;
    if (event.key === "Enter" && target.closest("a, button, summary")) return;
    const command = findCommand(event, commands);
    if (!command) return;
    event.preventDefault();
    command();
  }, { signal });
}
