// The format selector, the Save button, and the equivalent command line.

import { downloadFile } from "./api.js";
import { $, createElement, updateText } from "./dom.js";
import { formatSentence, replaceFlagsWithLabels } from "./messages.js";
import { runUserAction } from "./notifications.js";
import { resultLoader } from "./previews.js";
import { buildRecipe, catalogue, getState, getTask, subscribe, updateState } from "./store.js";

const COPY_FEEDBACK_MS = 1500;

const formatSelect = $("#format");
const commandElement = $("#command");
const copyButton = $("#copy");
let renderedTaskName;

async function copyCommand() {
  await navigator.clipboard.writeText(commandElement.textContent);
  copyButton.textContent = "Copied";
  setTimeout(() => (copyButton.textContent = "Copy"), COPY_FEEDBACK_MS);
}

function renderFormats(taskName) {
  const { formats } = catalogue.jobs[taskName];
  formatSelect.replaceChildren(...formats.map((name) => createElement("option", { value: name }, name.toUpperCase())));
}

function renderFileDescription() {
  const { file = "", size = "", rescaled = "", plot = [] } = (!resultLoader.error && resultLoader.preview) || {};
  $("#file-description").textContent = replaceFlagsWithLabels(file);
  $("#file-size").textContent = [replaceFlagsWithLabels(size), ...plot.map(formatSentence)].join(" ");
  $("#rescale-warning").textContent = replaceFlagsWithLabels(rescaled);
}

formatSelect.onchange = () => updateState((draft) => (getTask(draft).format = formatSelect.value));
copyButton.onclick = () => runUserAction("Copying", copyCommand());
$("#download-mask").onclick = () => runUserAction("Rendering the mask", downloadFile("mask", buildRecipe()));
$("#save").onclick = async ({ target }) => {
  target.disabled = true;
  await runUserAction("Saving", downloadFile("save", buildRecipe()));
  target.disabled = false;
};

subscribe(() => {
  const { image, taskName } = getState();
  if (!image) return;
  if (taskName !== renderedTaskName) renderFormats(taskName);
  renderedTaskName = taskName;
  if (formatSelect.value !== getTask().format) formatSelect.value = getTask().format;
  renderFileDescription();
  updateText(commandElement, resultLoader.preview?.command ?? "");
  commandElement.classList.toggle("is-stale", Boolean(resultLoader.error));
  copyButton.disabled = resultLoader.preview?.query.recipeKey !== JSON.stringify(buildRecipe());
  $("#download-mask").hidden = !getTask().editIds.length;
  Object.assign($("#download-image"), { hidden: !image.lacksLocalFile, href: `images/${image.id}` });
});
