// The settings panel: the task's main options, its detectors, and collapsible groups of the remaining options.

import { createCollapsible, renderChangeSummaries } from "./collapsible.js";
import { createControlRow } from "./controls.js";
import { createDetectorSection } from "./detector-section.js";
import { $, createElement } from "./dom.js";
import { resultLoader } from "./previews.js";
import {
  catalogue, getOptionStore, getState, getTaskControls, getViewMode, setOption, subscribe, updateState,
} from "./store.js";

let renderedTaskName;
let comparisonSection;
let components;

function createOptionRow(control) {
  const { name } = control;
  const row = createControlRow(control, (text, isDragging) => {
    updateState((draft) => setOption(draft, name, text), isDragging);
  });
  row.refresh = () => {
    const { preview } = resultLoader;
    row.render(getOptionStore(name)[name], preview?.chosen?.[name], preview?.unused[name]);
  };
  return row;
}

function buildPanel(taskName) {
  const { groups, main: mainNames } = catalogue.jobs[taskName];
  const rowsByName = new Map(getTaskControls().map((control) => [control.name, createOptionRow(control)]));
  const [firstGroup, ...otherGroups] = groups.map(({ title, controls }, index) => {
    const rows = controls.filter(({ name }) => !mainNames.includes(name)).map(({ name }) => rowsByName.get(name));
    return createCollapsible(index === 0 ? "More options" : title, rows);
  });
  const mainRows = mainNames.map((name) => rowsByName.get(name));
  const taskSection = createElement("section", {}, createElement("h2", {}, taskName), ...mainRows, firstGroup);
  const detectorSection = createDetectorSection("detector", "Detector");
  comparisonSection = createDetectorSection("comparisonDetector", "Compared with");
  const sections = taskName === "edges"
    ? [detectorSection, comparisonSection, taskSection]
    : [taskSection, detectorSection, comparisonSection];
  $("#panel").replaceChildren(...sections, ...otherGroups);
  $("#panel").scrollTop = 0;
  components = [...rowsByName.values(), detectorSection];
}

subscribe(() => {
  const { taskName } = getState();
  if (taskName !== renderedTaskName) buildPanel(taskName);
  renderedTaskName = taskName;
  const isComparing = getViewMode() === "compare";
  const startsComparing = isComparing && comparisonSection.hidden;
  comparisonSection.hidden = !isComparing;
  for (const component of components) component.refresh();
  if (isComparing) comparisonSection.refresh();
  renderChangeSummaries();
  if (startsComparing) comparisonSection.scrollIntoView({ block: "nearest" });
});
