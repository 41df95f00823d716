// Keyboard shortcuts. In a text field, only Escape and Ctrl+S are handled.

import { $ } from "./dom.js";
import { getState, redo, undo } from "./store.js";
import { selectTool } from "./tools.js";
import { ZOOM_STEP, zoomBy, zoomToFit } from "./viewport.js";

const UNMODIFIED_SHORTCUTS = {
  escape: () => selectTool("move"),
  v: () => selectTool("move"),
  c: () => selectTool("crop"),
  b: () => selectTool("erase"),
  r: () => selectTool("restore"),
  s: () => selectTool("scale"),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: zoomToFit,
  o: () => $("#open").click(),
};
const CONTROL_SHORTCUTS = {
  z: ({ shiftKey }) => (shiftKey ? redo() : undo()),
  y: redo,
  s() {
    document.activeElement.blur(); // Commits the value that is being typed.
    $("#save").click();
  },
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const hasControl = event.ctrlKey || event.metaKey;
  const action = (hasControl ? CONTROL_SHORTCUTS : UNMODIFIED_SHORTCUTS)[key];
  if (!action || event.altKey || $("#download-dialog").open) return;
  const isTyping = event.target.matches(`[type=text], [type=number]${hasControl ? "" : ", select"}`);
  const appliesWhileTyping = key === "escape" || (hasControl && key === "s");
  if (isTyping && !appliesWhileTyping) return;
  if (!getState().image && key !== "o") return;
  event.preventDefault();
  action(event);
});
