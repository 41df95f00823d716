// The Outline task's table of measurements: paginated, sortable, and linked to the shapes on the stage.

import { requestJson } from "./api.js";
import { setExpanded } from "./collapsible.js";
import { $, clamp, createElement, formatLabel } from "./dom.js";
import { clearError, showError, trackProgress } from "./notifications.js";
import { resultLoader } from "./previews.js";
import { clearMask, dropAllShapes, getBoundingBox, hoveredShape, setHoveredShape, setShapeKept } from "./shapes.js";
import { getState, getTask, notifySubscribers, subscribe, viewState } from "./store.js";
import { revealPoint } from "./viewport.js";

const PAGE_SIZE = 100;
const MEASURE_DEBOUNCE_MS = 150;
const LENGTH_COLUMN_PATTERN = /^(perimeter|centroid|equivalent|feret)/;
const NUMBER_FORMAT = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision",
});

const container = $("#rows");
const tableHead = $("thead");
const tableBody = $("tbody");

/** Each has a `shape`, its measured `values`, and a `position` that is stable when shapes are dropped. */
let entries = [];
let columns = [];
let pageIndex = 0;
let sortOrder = { column: "label", sign: 1 };
let requestedPreview, renderedPreview, measureTimer, measureController, highlightedRow;

const getEntry = (row) => entries[pageIndex * PAGE_SIZE + row.sectionRowIndex];
const getCheckbox = (row) => row.querySelector("input");

function formatHeading(column, unit) {
  const symbol = unit === "um" ? "µm" : unit;
  if (column === "area") return `${formatLabel(column)} (${symbol}²)`;
  return LENGTH_COLUMN_PATTERN.test(column) ? `${formatLabel(column)} (${symbol})` : formatLabel(column);
}

function formatCell(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return value === null ? "–" : NUMBER_FORMAT.format(value);
}

function createRow() {
  const checkbox = createElement("input", { type: "checkbox", tabIndex: -1 });
  const row = createElement("tr", {}, createElement("td", {}, checkbox));
  checkbox.onclick = (event) => {
    // Rows stay valid while only the mask changes, so a second click need not wait for the first one's result.
    const isValid = renderedPreview.query.settingsKey === resultLoader.preview.query.settingsKey;
    if (isValid) setShapeKept(getEntry(row).shape, checkbox.checked);
    else event.preventDefault();
  };
  checkbox.onfocus = () => {
    for (const otherRow of tableBody.rows) getCheckbox(otherRow).tabIndex = otherRow === row ? 0 : -1;
    setHoveredShape(getEntry(row).shape);
  };
  row.onpointermove = () => setHoveredShape(getEntry(row).shape);
  row.onclick = () => {
    const [left, top, width, height] = getBoundingBox(getEntry(row).shape);
    revealPoint(left + width / 2, top + height / 2);
  };
  return row;
}

function renderRow(row) {
  const { values, position } = getEntry(row);
  const isKept = values.label !== null;
  const ariaLabel = isKept ? `Keep shape ${values.label}` : `Keep dropped shape of row ${position + 1}`;
  Object.assign(getCheckbox(row), { checked: isKept, ariaLabel });
  row.classList.toggle("is-dropped", !isKept);
  while (row.cells.length > columns.length + 1) row.deleteCell(-1);
  columns.forEach((column, index) => {
    const cell = row.cells[index + 1] ?? row.insertCell();
    cell.textContent = formatCell(values[column]);
  });
}

/** Render a page. Row elements are reused, so that they keep the focus and any click in progress. */
function renderPage(requestedIndex) {
  const pageCount = Math.ceil(entries.length / PAGE_SIZE);
  pageIndex = Math.max(0, Math.min(requestedIndex, pageCount - 1));
  const rowCount = Math.min(PAGE_SIZE, entries.length - pageIndex * PAGE_SIZE);
  while (tableBody.rows.length > rowCount) tableBody.deleteRow(-1);
  while (tableBody.rows.length < rowCount) tableBody.append(createRow());
  for (const row of tableBody.rows) renderRow(row);
  if (rowCount && !tableBody.querySelector("[tabindex='0']")) getCheckbox(tableBody.rows[0]).tabIndex = 0;
  Object.assign($("#previous-page"), { hidden: pageCount <= 1, disabled: pageIndex === 0 });
  Object.assign($("#next-page"), { hidden: pageCount <= 1, disabled: pageIndex + 1 >= pageCount });
}

function sortEntries() {
  const { column: sortColumn, sign } = sortOrder;
  const getSortKey = ({ values, position }) => (sortColumn === "label" ? position : values[sortColumn]);
  entries.sort((a, b) => sign * (getSortKey(a) - getSortKey(b)) || a.position - b.position);
  const direction = sign > 0 ? "ascending" : "descending";
  columns.forEach((column, index) => (tableHead.rows[0].cells[index + 1].ariaSort = column === sortColumn ? direction : null));
}

function goToPage(index) {
  renderPage(index);
  container.scrollTop = 0;
}

function createHeaderCell(column, unit) {
  const properties = { className: "flat", title: "Sort by this column", tabIndex: column === "label" ? 0 : -1 };
  const button = createElement("button", properties, formatHeading(column, unit));
  button.onclick = () => {
    setHoveredShape(null);
    sortOrder = { column, sign: sortOrder.column === column ? -sortOrder.sign : 1 };
    sortEntries();
    goToPage(0);
  };
  return createElement("th", {}, button);
}

function renderTable(preview, measurements) {
  const shapes = preview ? [...preview.shapes, ...preview.dropped] : [];
  const { unit, ...firstValues } = measurements[0] ?? {};
  renderedPreview = preview;
  columns = Object.keys(firstValues);
  entries = (preview?.order ?? []).map((index, position) => ({ shape: shapes[index], values: measurements[index], position }));
  const headerCells = [createElement("th", {}, "Keep"), ...columns.map((column) => createHeaderCell(column, unit))];
  tableHead.replaceChildren(createElement("tr", { hidden: !entries.length }, ...headerCells));
  sortEntries();
  renderPage(pageIndex);
}

async function loadMeasurements(preview) {
  measureController = new AbortController();
  const { signal } = measureController;
  try {
    renderTable(preview, await trackProgress("Measuring", requestJson("table", preview.query.recipe, signal)));
  } catch (error) {
    if (!signal.aborted) showError(container, error.message);
    return;
  }
  clearError(container);
  notifySubscribers();
}

function scheduleMeasurements(preview) {
  if (preview === requestedPreview) return;
  requestedPreview = preview;
  clearTimeout(measureTimer);
  measureController?.abort();
  if (preview) measureTimer = setTimeout(loadMeasurements, MEASURE_DEBOUNCE_MS, preview);
}

function highlightHoveredRow() {
  const index = entries.findIndex(({ shape }) => shape === hoveredShape);
  const hoveredPageIndex = Math.floor(index / PAGE_SIZE);
  if (index >= 0 && hoveredPageIndex !== pageIndex) renderPage(hoveredPageIndex);
  const row = tableBody.rows[index % PAGE_SIZE];
  if (row === highlightedRow) return;
  highlightedRow?.classList.remove("is-hovered");
  row?.classList.add("is-hovered");
  highlightedRow = row;
  if (!container.matches(":hover")) row?.scrollIntoView({ block: "nearest" });
}

subscribe(() => {
  const { preview, isCurrent } = resultLoader;
  if (renderedPreview && renderedPreview.query.taskKey !== preview?.query.taskKey) {
    renderTable(null, []);
    container.scrollTo(0, 0);
  }
  const isExpanded = viewState.expanded.table;
  $("#measurements").hidden = getState().taskName !== "outline";
  $("#toggle-table").ariaExpanded = isExpanded;
  $("#keep-all").disabled = !getTask().editIds.length;
  Object.assign(container, { hidden: !isExpanded, ariaBusy: !isCurrent || renderedPreview !== preview });
  scheduleMeasurements(isExpanded && isCurrent && preview.shapes ? preview : null);
  highlightHoveredRow();
});

// Roving tabindex: the arrow keys move the focus along the header, or between the rows' checkboxes.
container.onkeydown = (event) => {
  const isInHeader = tableHead.contains(event.target);
  const targets = isInHeader ? [...tableHead.querySelectorAll("button")] : [...tableBody.rows].map(getCheckbox);
  const offsets = isInHeader ? { ArrowLeft: -1, ArrowRight: 1 } : { ArrowUp: -1, ArrowDown: 1, Home: -PAGE_SIZE, End: PAGE_SIZE };
  if (!offsets[event.key]) return;
  event.preventDefault();
  targets[clamp(targets.indexOf(event.target) + offsets[event.key], 0, targets.length - 1)]?.focus();
};
container.onpointerleave = () => setHoveredShape(null);
$("#toggle-table").onclick = () => setExpanded("table", !viewState.expanded.table);
$("#drop-all").onclick = dropAllShapes;
$("#keep-all").onclick = clearMask;
for (const [button, offset] of [[$("#previous-page"), -1], [$("#next-page"), 1]]) {
  button.onclick = () => {
    setHoveredShape(null);
    goToPage(pageIndex + offset);
  };
}
renderPage(0);
