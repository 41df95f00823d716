// The stage: pointer and keyboard input, the view modes, and the status bar.

import { $, bindRadioGroup, clamp } from "./dom.js";
import { formatSentence } from "./messages.js";
import { resultLoader } from "./previews.js";
import { renderStage } from "./renderer.js";
import { hoveredShape } from "./shapes.js";
import { getState, getTask, getViewMode, notifySubscribers, subscribe, updateViewState, viewState } from "./store.js";
import { getActiveTool, toolState } from "./tools.js";
import { getCamera, getPaneSize, panBy, screenToImage, ZOOM_STEP, zoomBy, zoomToFit } from "./viewport.js";

const DRAG_THRESHOLD_PX = 4;
const KEYBOARD_PAN_PX = 60;
const KEYBOARD_SPLIT_STEP = 0.02;
const WHEEL_LINE_HEIGHT_PX = 30;
const PINCH_GAIN = 4;
const MIDDLE_BUTTON = 1;
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const canvas = $("#canvas");
const divider = $("#divider");
let gesture = null;
let animationFrameId = 0;

function scheduleRender() {
  cancelAnimationFrame(animationFrameId);
  animationFrameId = requestAnimationFrame(() => renderStage(toolState));
}

const isInComparisonPane = (event) => event.offsetX > getPaneSize()[0];

function getImagePoint(event) {
  const paneLeft = isInComparisonPane(event) && !gesture ? getPaneSize()[0] : 0;
  return screenToImage(event.offsetX - paneLeft, event.offsetY);
}

function continuePan({ clientX, clientY }) {
  const offset = [clientX - gesture.lastPosition[0], clientY - gesture.lastPosition[1]];
  gesture.hasMoved ||= Math.hypot(...offset) > DRAG_THRESHOLD_PX;
  if (!gesture.hasMoved) return;
  gesture.lastPosition = [clientX, clientY];
  panBy(...offset);
}

canvas.onpointerdown = (event) => {
  if (event.button > MIDDLE_BUTTON || gesture) return;
  canvas.setPointerCapture(event.pointerId);
  const forcesPan = event.button === MIDDLE_BUTTON || event.shiftKey || isInComparisonPane(event);
  const tool = forcesPan ? { pans: true } : getActiveTool();
  gesture = { tool, lastPosition: [event.clientX, event.clientY], hasMoved: false };
  tool.onPress?.(getImagePoint(event));
  scheduleRender();
};

canvas.onpointermove = (event) => {
  if (!gesture) getActiveTool().onHover?.(isInComparisonPane(event) ? null : getImagePoint(event));
  else if (gesture.tool.pans) continuePan(event);
  else gesture.tool.onDrag(getImagePoint(event));
  if (!getActiveTool().pans) scheduleRender();
};

canvas.onpointerup = canvas.onpointercancel = (event) => {
  if (!gesture) return;
  const { tool, hasMoved } = gesture;
  const point = getImagePoint(event);
  gesture = null;
  if (!hasMoved && event.type === "pointerup") tool.onClick?.(point);
  tool.onRelease?.();
  scheduleRender();
};

canvas.onpointerleave = () => {
  getActiveTool().onHover?.(null);
  scheduleRender();
};

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  // Browsers report a trackpad pinch as a wheel event with ctrlKey set.
  const deltaPixels = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT_PX : 1) * (event.ctrlKey ? PINCH_GAIN : 1);
  zoomBy(Math.exp(-clamp(deltaPixels, -200, 200) / 400), getImagePoint(event));
}, { passive: false });

canvas.onkeydown = ({ key }) => {
  if (PAN_DIRECTIONS[key]) panBy(...PAN_DIRECTIONS[key].map((sign) => sign * KEYBOARD_PAN_PX));
};

const setSplitFraction = (fraction) => updateViewState({ splitFraction: clamp(fraction, 0.02, 0.98) });

divider.onkeydown = ({ key }) => {
  if (PAN_DIRECTIONS[key]) setSplitFraction(viewState.splitFraction - KEYBOARD_SPLIT_STEP * PAN_DIRECTIONS[key][0]);
};
divider.onpointerdown = ({ pointerId }) => divider.setPointerCapture(pointerId);
divider.onpointermove = ({ pointerId, clientX }) => {
  const { left, width } = canvas.getBoundingClientRect();
  if (divider.hasPointerCapture(pointerId)) setSplitFraction((clientX - left) / width);
};

$("#zoom-in").onclick = () => zoomBy(ZOOM_STEP);
$("#zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
$("#zoom-fit").onclick = zoomToFit;

const renderModeSelector = bindRadioGroup("mode", (mode) => {
  updateViewState({ modes: { ...viewState.modes, [getState().taskName]: mode } });
});

function renderStatusBar() {
  const { advice: warning, remarks: diagnostics = [], summary, isDraft, box } = resultLoader.preview ?? {};
  const textContent = (warning ? [warning] : diagnostics).map(formatSentence).join(" ");
  Object.assign($("#diagnostics"), { textContent, className: warning ? "is-warning" : "" });
  const size = box && `${box[2]} × ${box[3]} px`;
  $("#summary").textContent = [isDraft ? "Rough preview" : summary, size].filter(Boolean).join(" · ");
}

subscribe(() => {
  if (!getState().image) return;
  const mode = getViewMode();
  const tool = getActiveTool();
  renderModeSelector(mode);
  renderStatusBar();
  Object.assign(divider, { hidden: mode !== "split", ariaValueNow: Math.round(100 * viewState.splitFraction) });
  divider.style.left = `${100 * viewState.splitFraction}%`;
  Object.assign($("#left-label"), { hidden: mode !== "compare", textContent: getTask().detector.name });
  Object.assign($("#right-label"), { hidden: mode !== "compare", textContent: getTask().comparisonDetector.name });
  $("#zoom-fit").textContent = `${Math.round(100 * getCamera().zoom)}%`;
  canvas.style.cursor = hoveredShape && tool.pans ? "pointer" : tool.cursor;
  scheduleRender();
});
new ResizeObserver(notifySubscribers).observe($("#stage"));
