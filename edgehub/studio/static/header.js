// The header, the theme, and the body classes that determine the stage's size.

import { $, bindRadioGroup } from "./dom.js";
import { canRedo, canUndo, getState, redo, subscribe, undo, updateState, updateViewState, viewState } from "./store.js";

const renderTaskSelector = bindRadioGroup("task", (name) => updateState((draft) => (draft.taskName = name)));
const isDarkTheme = () => (viewState.theme ? viewState.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
let previousImageId = getState().image?.id;

$("#undo").onclick = undo;
$("#redo").onclick = redo;
$("#theme").onclick = () => updateViewState({ theme: isDarkTheme() ? "light" : "dark" });

subscribe(() => {
  const { image, taskName } = getState();
  if (image?.id !== previousImageId) viewState.camera = null;
  previousImageId = image?.id;
  document.body.classList.toggle("has-image", Boolean(image));
  document.body.classList.toggle("is-empty", !image);
  document.documentElement.dataset.theme = viewState.theme ?? "";
  renderTaskSelector(taskName);
  $("#undo").disabled = !canUndo();
  $("#redo").disabled = !canRedo();
});
