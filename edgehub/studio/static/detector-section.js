// The section of the settings panel that selects a detector and sets its options.

import { requestJson } from "./api.js";
import { createCollapsible } from "./collapsible.js";
import { createControlRow } from "./controls.js";
import { $, createElement, updateText } from "./dom.js";
import { runUserAction } from "./notifications.js";
import { resultLoader } from "./previews.js";
import { catalogue, createDetectorSettings, getState, getTask, notifySubscribers, updateState } from "./store.js";

const controlsByDetector = new Map();
const findDetector = (name) => catalogue.detectors.find((detector) => detector.name === name);

function formatDetectorLabel({ name, nonCommercial, downloads, available }) {
  const status = downloads.length ? "download" : !available && "not installed";
  return [name, nonCommercial && "non-commercial", status].filter(Boolean).join(" · ");
}

/** Return the detector's control descriptions, or null until they have been fetched. */
function getDetectorControls(name) {
  if (!controlsByDetector.has(name)) {
    controlsByDetector.set(name, null);
    requestJson("detector", { name })
      .then((controls) => controlsByDetector.set(name, controls))
      .catch(() => {}) // The preview request reports a broken plugin.
      .then(notifySubscribers);
  }
  return controlsByDetector.get(name);
}

function confirmDownload(detector) {
  const dialog = $("#download-dialog");
  $("#download-dialog h2").textContent = `${detector.name} needs a download`;
  $("#download-dialog ul").replaceChildren(...detector.downloads.map((description) => createElement("li", {}, description)));
  dialog.returnValue = "";
  dialog.onclick = ({ target }) => {
    if (target.value) dialog.close(target.value);
  };
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function selectDetector(role, name) {
  const detector = findDetector(name);
  const { taskName } = getState();
  if (detector.downloads.length) {
    const isConfirmed = await confirmDownload(detector);
    const isDownloaded = isConfirmed && (await runUserAction(`Downloading for ${name}`, requestJson("download", { name })));
    if (!isDownloaded) return notifySubscribers(); // Restores the previous selection.
    Object.assign(detector, { downloads: [], available: true });
  }
  updateState((draft) => (draft.tasks[taskName][role] = createDetectorSettings(name)));
}

function createOptionRow(role, control) {
  const row = createControlRow(control, (text, isDragging) => {
    updateState((draft) => (getTask(draft)[role].options[control.name] = text), isDragging);
  });
  row.refresh = () => row.render(getTask()[role].options[control.name]);
  return row;
}

/** In the Edges task, a detector's sliders are always visible. All other rows are in a collapsible group. */
function groupOptionRows(rows, controls) {
  const mainRows = rows.filter((_, index) => getState().taskName === "edges" && controls[index].widget === "slider");
  const otherRows = rows.filter((row) => !mainRows.includes(row));
  return otherRows.length ? [...mainRows, createCollapsible("Detector options", otherRows)] : mainRows;
}

function createSwapButton() {
  const button = createElement("button", { className: "flat", title: "The first detector's result is saved" }, "Swap");
  button.onclick = () => {
    const { detector, comparisonDetector } = getTask();
    updateState((draft) => Object.assign(getTask(draft), { detector: comparisonDetector, comparisonDetector: detector }));
  };
  return button;
}

/**
 * Create the section for one of the task's detectors.
 * @param {"detector" | "comparisonDetector"} role
 * @returns {HTMLElement} The section, with a method `refresh()` that updates it from the store.
 */
export function createDetectorSection(role, title) {
  const heading = createElement("h2", {}, title, role === "comparisonDetector" && createSwapButton());
  const select = createElement("select", { ariaLabel: title, onchange: () => selectDetector(role, select.value) });
  select.append(...catalogue.detectors.map(({ name }) => createElement("option", { value: name })));
  const summary = createElement("span");
  const licenceBadge = createElement("span", { className: "badge" }, "Not for commercial use");
  const description = createElement("p", { className: "description" }, summary, licenceBadge);
  const optionContainer = createElement("div");
  const section = createElement("section", {}, heading, select, description, optionContainer);
  let renderedControls;
  let rows = [];

  section.refresh = () => {
    const detector = findDetector(getTask()[role].name);
    catalogue.detectors.forEach((entry, index) => updateText(select.options[index], formatDetectorLabel(entry)));
    if (!$("#download-dialog").open && select.value !== detector.name) select.value = detector.name;

    const isUnused = resultLoader.preview?.needsNoDetector;
    summary.textContent = isUnused ? "This image is processed without a detector or its weights." : detector.summary;
    Object.assign(licenceBadge, { hidden: isUnused || !detector.nonCommercial, title: detector.licence });

    const controls = getDetectorControls(detector.name);
    if (controls !== renderedControls) {
      renderedControls = controls;
      rows = (controls ?? []).map((control) => createOptionRow(role, control));
      optionContainer.replaceChildren(...groupOptionRows(rows, controls));
    }
    for (const row of rows) row.refresh();
  };
  return section;
}
