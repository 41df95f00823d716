// The pointer tools: move, crop, erase, restore and scale.
//
// A tool has a CSS `cursor` and optional handlers. All but `onRelease` receive a point [x, y] in image pixels.

import { $, $$, bindRadioGroup, clamp } from "./dom.js";
import { clearMask, findShapeAt, setHoveredShape, toggleShape } from "./shapes.js";
import { addMaskEdit, getState, getTask, subscribe, updateState, updateViewState, viewState } from "./store.js";
import { canCropAndMask, getCamera, getImageBox } from "./viewport.js";

// A shorter drag on screen is treated as accidental.
const MIN_CROP_SIDE_PX = 8;
const MIN_RULER_LENGTH_PX = 3;

/** The uncommitted state of the active tool, which the renderer draws. */
export const toolState = {};

const roundPoint = (point) => point.map((coordinate) => Math.round(coordinate * 10) / 10);

function createBrushTool(keep) {
  return {
    cursor: "crosshair",
    onHover(point) {
      toolState.brushPosition = point;
    },
    onPress(point) {
      toolState.stroke = { keep, radius: viewState.brushDiameter / 2 / getCamera().zoom, points: roundPoint(point) };
    },
    onDrag(point) {
      toolState.brushPosition = point;
      toolState.stroke.points.push(...roundPoint(point));
    },
    onRelease() {
      const { stroke } = toolState;
      toolState.stroke = null;
      if (!keep || getTask().editIds.length) updateState((draft) => addMaskEdit(draft, stroke));
    },
  };
}

function snapToImage([x, y]) {
  const [, , width, height] = getImageBox();
  return [Math.round(clamp(x, 0, width)), Math.round(clamp(y, 0, height))];
}

const cropTool = {
  cursor: "crosshair",
  onPress(point) {
    toolState.cropOrigin = point;
  },
  onDrag(point) {
    const [x0, y0] = snapToImage(toolState.cropOrigin);
    const [x1, y1] = snapToImage(point);
    toolState.cropBox = [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
  },
  onRelease() {
    const box = toolState.cropBox;
    toolState.cropBox = null;
    if (!box || Math.min(box[2], box[3]) * getCamera().zoom < MIN_CROP_SIDE_PX) return;
    updateState((draft) => (draft.imageOptions.crop = box.join(",")));
    updateViewState({ tool: "move", camera: null });
  },
};

function moveRulerEnd(point) {
  if (point && toolState.ruler && !toolState.isRulerComplete) toolState.ruler[1] = point;
}

function getRulerLength() {
  const [[x0, y0], [x1, y1]] = toolState.ruler;
  return Math.hypot(x1 - x0, y1 - y0);
}

const resetRuler = () => Object.assign(toolState, { ruler: null, isRulerComplete: false });

const scaleTool = {
  cursor: "crosshair",
  onHover: moveRulerEnd,
  onDrag: moveRulerEnd,
  onPress(point) {
    if (!toolState.ruler || toolState.isRulerComplete) Object.assign(toolState, { ruler: [point, point], isRulerComplete: false });
    moveRulerEnd(point);
  },
  onRelease() {
    toolState.isRulerComplete = getRulerLength() * getCamera().zoom > MIN_RULER_LENGTH_PX;
    renderToolOptions();
    if (toolState.isRulerComplete) $("#scale-length").select();
  },
};

const moveTool = {
  cursor: "grab",
  pans: true,
  onHover: (point) => setHoveredShape(point && findShapeAt(...point)),
  onClick(point) {
    const shape = findShapeAt(...point);
    if (shape) toggleShape(shape);
  },
};

const TOOLS = { move: moveTool, crop: cropTool, erase: createBrushTool(false), restore: createBrushTool(true), scale: scaleTool };

function getAvailableToolNames() {
  const names = ["move"];
  if (canCropAndMask()) names.push("crop", "erase", "restore");
  if (getState().taskName === "outline") names.push("scale");
  return names;
}

const getActiveToolName = () => (getAvailableToolNames().includes(viewState.tool) ? viewState.tool : "move");
export const getActiveTool = () => TOOLS[getActiveToolName()];

/** Activate a tool. This has no effect if the selected task does not support it. */
export function selectTool(name) {
  if (!getAvailableToolNames().includes(name)) return;
  resetRuler();
  toolState.brushPosition = null;
  setHoveredShape(null);
  updateViewState({ tool: name });
}

const renderToolSelector = bindRadioGroup("tool", selectTool);

function renderToolOptions() {
  const name = getActiveToolName();
  if (name !== "scale") resetRuler();
  toolState.isBrushActive = name === "erase" || name === "restore";
  renderToolSelector(name, getAvailableToolNames());
  $("#tools").hidden = !canCropAndMask();
  for (const element of $$("[data-tools]")) element.hidden = !element.dataset.tools.split(" ").includes(name);
  $("#scale-hint").hidden = Boolean(toolState.isRulerComplete);
  $("#scale-fields").hidden = !toolState.isRulerComplete;
  $("#brush-size").value = viewState.brushDiameter;
  $("#clear-mask").disabled = !getTask().editIds.length;
  $("#clear-crop").disabled = !getState().imageOptions.crop;
}

$("#brush-size").oninput = ({ target }) => updateViewState({ brushDiameter: target.valueAsNumber });
$("#clear-mask").onclick = clearMask;
$("#clear-crop").onclick = () => updateState((draft) => delete draft.imageOptions.crop);
$("#scale").onsubmit = (event) => {
  event.preventDefault();
  const pixelSize = Number(($("#scale-length").valueAsNumber / getRulerLength()).toPrecision(5));
  updateState((draft) => (draft.imageOptions.pixel_size = `${pixelSize}${$("#scale-unit").value}`));
  selectTool("move");
};
subscribe(renderToolOptions);
