// Renders the stage's two canvases: the image and results on one, and the tools' overlays on the other.

import { $ } from "./dom.js";
import { comparisonLoader, resultLoader, sourceLoader } from "./previews.js";
import { getAllShapes, getBoundingBox, getPath, hoveredShape } from "./shapes.js";
import { getMaskEdits, getState, getViewMode, viewState } from "./store.js";
import { getCamera, getCropBox, getDisplayedBox, getImageBox, getPaneSize, isCropping } from "./viewport.js";

// Both are keyed by a preview's `ground`.
const BACKGROUND_COLOURS = { light: "#fff", dark: "#000" };
const FOREGROUND_RGB = { light: [0, 0, 0], dark: [255, 255, 255], photo: [0, 255, 255] };
const OUTLINE_COLOUR = "#19e3e3";
const HIGHLIGHT_COLOUR = "#ffd43b";
const CUT_LINE_COLOUR = "#e8336d";
const MASK_COLOUR = "#f0506e";
// From this many shapes, an overlay uses unfilled hairlines, which are clearer and many times faster.
const MIN_HAIRLINE_SHAPE_COUNT = 300;
const MIN_PIXELATED_SCALE = 3;

const maskContext = new OffscreenCanvas(1, 1).getContext("2d");
let context;
let renderedDependencies = [];

/**
 * Render the stage. The results are redrawn only if they or the view have changed.
 * @param {object} toolState The active tool's `stroke`, `cropBox`, `ruler` or `brushPosition`.
 */
export function renderStage(toolState) {
  const [paneWidth, paneHeight] = getPaneSize();
  if (!getState().image || !paneWidth || !paneHeight) return;
  const viewKey = JSON.stringify([
    getCamera(), getDisplayedBox(), paneWidth, paneHeight, devicePixelRatio, getViewMode(), viewState.splitFraction, isCropping(),
  ]);
  const dependencies = [viewKey, sourceLoader.preview, resultLoader.preview, comparisonLoader.preview, comparisonLoader.error];
  if (dependencies.some((value, index) => value !== renderedDependencies[index])) renderResults(paneWidth);
  renderedDependencies = dependencies;
  activateCanvas($("#overlay-canvas"));
  drawInPane(0, [0, paneWidth], () => drawToolOverlays(toolState));
}

function renderResults(paneWidth) {
  const mode = getViewMode();
  const isOverlay = mode === "overlay" || (mode === "compare" && getState().taskName === "outline");
  activateCanvas($("#canvas"));
  drawInPane(0, [0, paneWidth], () => drawPreview(resultLoader.preview, isOverlay));
  if (mode === "split") drawInPane(0, [0, paneWidth * viewState.splitFraction], drawSourceImage);
  if (mode === "compare") {
    const preview = comparisonLoader.error ? null : comparisonLoader.preview;
    drawInPane(paneWidth, [paneWidth + 1, paneWidth], () => drawPreview(preview, isOverlay));
  }
}

/** Resize `canvas` to device pixels, clear it, and make it the target of the drawing functions. */
function activateCanvas(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  context = canvas.getContext("2d");
  context.reset();
}

/** Call `draw` in image coordinates, for the pane that starts at `paneLeft`, clipped to a vertical strip. */
function drawInPane(paneLeft, [clipLeft, clipWidth], draw) {
  const { x, y, zoom } = getCamera();
  const [paneWidth, paneHeight] = getPaneSize();
  context.save();
  context.scale(devicePixelRatio, devicePixelRatio);
  clipToBox([clipLeft, 0, clipWidth, paneHeight]);
  context.transform(zoom, 0, 0, zoom, paneLeft + paneWidth / 2 - x * zoom, paneHeight / 2 - y * zoom);
  // The border separates the image from a stage of similar colour.
  if (context.canvas.id === "canvas") strokePath(createRectangle(getDisplayedBox()), "#8885", 2);
  clipToBox(getDisplayedBox());
  context.lineJoin = context.lineCap = "round";
  draw();
  context.restore();
}

function createRectangle(box) {
  const path = new Path2D();
  path.rect(...box);
  return path;
}

function createCircle(x, y, screenRadius) {
  const path = new Path2D();
  path.arc(x, y, screenRadius / getCamera().zoom, 0, 2 * Math.PI);
  return path;
}

const clipToBox = (box) => context.clip(createRectangle(box));

function fillImage(colour) {
  context.fillStyle = colour;
  context.fillRect(...getImageBox());
}

function strokePath(path, colour, screenWidth, dashes = []) {
  const { zoom } = getCamera();
  Object.assign(context, { strokeStyle: colour, lineWidth: screenWidth / zoom });
  context.setLineDash(dashes.map((length) => length / zoom));
  context.stroke(path);
}

/** Stroke over a dark halo, which makes the line visible on any background. */
function strokeWithHalo(path, colour, screenWidth) {
  strokePath(path, "#0008", screenWidth + 1.5);
  strokePath(path, colour, screenWidth);
}

function drawSourceImage() {
  for (const tile of sourceLoader.preview?.tiles ?? []) drawTile(tile);
}

function drawPreview(preview, isOverlay) {
  if (!preview || isCropping()) drawSourceImage();
  if (!preview) return;
  const background = isOverlay ? "photo" : preview.ground;
  function drawBackground() {
    if (background !== "photo") return fillImage(BACKGROUND_COLOURS[background]);
    drawSourceImage();
    if (isOverlay && !preview.shapes) fillImage("#0005");
  }
  clipToBox(preview.box);
  if (preview.shapes) {
    drawBackground();
    drawShapes(preview, isOverlay);
    return;
  }
  for (const tile of preview.tiles) {
    context.save();
    if (tile !== preview.tiles[0]) clipToBox(tile.box);
    drawBackground();
    drawTile(tile, FOREGROUND_RGB[background]);
    context.restore();
  }
}

function drawTile(tile, foreground) {
  if (!tile.image || tile.foreground !== foreground) Object.assign(tile, { foreground, image: decodeTile(tile, foreground) });
  const boxWidth = tile.box[2];
  const tileWidth = tile.shape[1];
  const scale = (getCamera().zoom * devicePixelRatio * boxWidth) / tileWidth;
  const isFullResolution = Math.abs(boxWidth - tileWidth) < 0.5;
  const isPixelated = isFullResolution && scale >= MIN_PIXELATED_SCALE;
  context.imageSmoothingEnabled = Math.abs(scale - 1) > 0.002 && !isPixelated;
  context.drawImage(tile.image, ...tile.box);
}

/** Convert a tile's bytes to a canvas. With a `foreground` colour, they are its alpha; otherwise grey or RGB. */
function decodeTile({ bytes, shape: [height, width, channelCount = 1] }, foreground) {
  const imageData = new ImageData(width, height);
  const pixels = new Uint32Array(imageData.data.buffer); // Little-endian RGBA.
  const packedColour = foreground && foreground[0] | (foreground[1] << 8) | (foreground[2] << 16);
  const channelStride = channelCount === 1 ? 0 : 1;
  for (let i = 0, offset = 0; i < pixels.length; i++, offset += channelCount) {
    pixels[i] = foreground
      ? packedColour | (bytes[offset] << 24)
      : bytes[offset] | (bytes[offset + channelStride] << 8) | (bytes[offset + 2 * channelStride] << 16) | (255 << 24);
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(imageData, 0, 0);
  return canvas;
}

function drawShapes({ shapes, dropped, isCut, offset }, isOverlay) {
  const usesHairlines = shapes.length >= MIN_HAIRLINE_SHAPE_COUNT;
  const isFilled = isOverlay ? !usesHairlines : !isCut;
  if (isFilled) {
    for (const { rings, colour } of shapes) {
      context.fillStyle = isOverlay ? `${OUTLINE_COLOUR}1c` : colour;
      context.fill(getPath(rings), "evenodd");
    }
  }
  if (isOverlay && dropped.length) context.fillStyle = createHatchPattern();
  for (const { rings } of dropped) {
    if (isOverlay) context.fill(getPath(rings), "evenodd");
    strokePath(getPath(rings), isOverlay ? MASK_COLOUR : "#999", 1, [3, 4]);
  }
  for (const { rings } of shapes) {
    if (!isOverlay) strokePath(getPath(rings), isCut ? "#000" : "#0003", 1);
    else if (usesHairlines) strokePath(getPath(rings), OUTLINE_COLOUR, 1);
    else strokeWithHalo(getPath(rings), OUTLINE_COLOUR, 1.5);
  }
  if (offset) strokePath(getPath(offset), CUT_LINE_COLOUR, 1.5);
}

/** Create red hatching on translucent white, which is visible on a shape of any colour. */
function createHatchPattern() {
  const tileContext = new OffscreenCanvas(1, 7).getContext("2d");
  tileContext.fillStyle = "#fffb";
  tileContext.fillRect(0, 0, 1, 7);
  tileContext.fillStyle = MASK_COLOUR;
  tileContext.fillRect(0, 0, 1, 1);
  const pattern = context.createPattern(tileContext.canvas, "repeat");
  pattern.setTransform(new DOMMatrix().scale(1 / getCamera().zoom).rotate(-45));
  return pattern;
}

function drawToolOverlays({ isBrushActive, stroke, cropBox, brushPosition, ruler }) {
  if (isBrushActive) drawMask(stroke ? [...getMaskEdits(), stroke] : getMaskEdits());
  if (isCropping()) drawCropBox(cropBox ?? getCropBox());
  if (getAllShapes().includes(hoveredShape)) drawHoveredShape(hoveredShape);
  if (brushPosition) strokeWithHalo(createCircle(...brushPosition, viewState.brushDiameter / 2), "#fff", 1);
  if (ruler) {
    strokeWithHalo(getPath([ruler.flat()], false), HIGHLIGHT_COLOUR, 2);
    for (const endpoint of ruler) strokeWithHalo(createCircle(...endpoint, 5), HIGHLIGHT_COLOUR, 2);
  }
}

function drawHoveredShape(shape) {
  strokeWithHalo(getPath(shape.rings), HIGHLIGHT_COLOUR, 2.5);
  const label = resultLoader.preview.shapes.indexOf(shape) + 1;
  if (!label) return; // A dropped shape has no label.
  const [left, top, width, height] = getBoundingBox(shape);
  context.save();
  context.translate(left + width / 2, top + height / 2);
  context.scale(1 / getCamera().zoom, 1 / getCamera().zoom);
  Object.assign(context, { font: "600 14px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  Object.assign(context, { strokeStyle: "#000b", lineWidth: 4, fillStyle: HIGHLIGHT_COLOUR });
  context.strokeText(label, 0, 0);
  context.fillText(label, 0, 0);
  context.restore();
}

function drawCropBox(box) {
  const border = createRectangle(box);
  const exterior = createRectangle(getImageBox());
  exterior.addPath(border);
  context.fillStyle = "#0009";
  context.fill(exterior, "evenodd");
  strokeWithHalo(border, "#fff", 1.5);
}

/** Tint the region that the mask excludes. */
function drawMask(edits) {
  Object.assign(maskContext.canvas, { width: context.canvas.width, height: context.canvas.height });
  Object.assign(maskContext, { lineCap: "round", lineJoin: "round", fillStyle: MASK_COLOUR, strokeStyle: MASK_COLOUR });
  maskContext.setTransform(context.getTransform());
  for (const { keep, rings, points, radius } of edits) {
    maskContext.globalCompositeOperation = keep ? "destination-out" : "source-over";
    maskContext.lineWidth = 2 * radius;
    if (rings) maskContext.fill(getPath(rings), "evenodd");
    // The extra point makes a single click draw a dot: canvas skips a path of zero length.
    else maskContext.stroke(getPath([[points[0] + 0.01, points[1], ...points]], false));
  }
  context.save();
  context.resetTransform();
  context.globalAlpha = 0.3;
  context.drawImage(maskContext.canvas, 0, 0);
  context.restore();
}
