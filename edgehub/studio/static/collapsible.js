// Collapsible groups of controls, whose expanded state persists.

import { $$, createElement } from "./dom.js";
import { updateViewState, viewState } from "./store.js";

export function setExpanded(name, isExpanded) {
  updateViewState({ expanded: { ...viewState.expanded, [name]: isExpanded } });
}

export function createCollapsible(title, rows) {
  const summary = createElement("summary", {}, createElement("b", {}, title), createElement("i"));
  const details = createElement("details", { open: Boolean(viewState.expanded[title]) }, summary, ...rows);
  details.ontoggle = () => setExpanded(title, details.open);
  return details;
}

/** List each group's non-default options in its heading, so that they are visible while it is collapsed. */
export function renderChangeSummaries() {
  for (const details of $$("#panel details")) {
    const text = [...details.querySelectorAll(".is-set")].map((row) => row.dataset.setting).join(", ");
    const badge = details.querySelector("summary i");
    if (badge.textContent !== text) badge.textContent = badge.title = text;
  }
}
