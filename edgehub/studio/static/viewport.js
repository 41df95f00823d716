// Zooming, panning, and conversion from screen to image coordinates.
//
// A box is [left, top, width, height] in image pixels. If `viewState.camera` is null, the image fits the pane.

import { $, clamp } from "./dom.js";
import { getState, getTaskControls, getViewMode, updateViewState, viewState } from "./store.js";

const FIT_MARGIN_PX = 14;
const MIN_FIT_ZOOM = 1e-4;
const MAX_ZOOM = 40;
export const ZOOM_STEP = 1.5;

export const getImageBox = () => [0, 0, getState().image.width, getState().image.height];

/** Return whether the selected task accepts a crop and a mask. */
export const canCropAndMask = () => getTaskControls().some(({ name }) => name === "crop");

/** Return the box that the task processes: the crop if it is valid, otherwise the full image. */
export function getCropBox() {
  const image = getState().image;
  const box = ((canCropAndMask() && getState().imageOptions.crop) || "").split(",").map(Number);
  const [left, top, width, height] = box;
  const isValid = box.length === 4 && width > 0 && height > 0 && left + width <= image.width && top + height <= image.height;
  return isValid ? box : getImageBox();
}

export const isCropping = () => viewState.tool === "crop" && canCropAndMask();
export const getDisplayedBox = () => (isCropping() ? getImageBox() : getCropBox());

/** Return [width, height] of one pane in CSS pixels. The compare view has two panes. */
export function getPaneSize() {
  const { clientWidth, clientHeight } = $("#stage");
  return [clientWidth / (getViewMode() === "compare" ? 2 : 1), clientHeight];
}

function computeFitCamera() {
  const [left, top, width, height] = getDisplayedBox();
  const [paneWidth, paneHeight] = getPaneSize();
  const zoom = Math.min((paneWidth - 2 * FIT_MARGIN_PX) / width, (paneHeight - 2 * FIT_MARGIN_PX) / height);
  return { x: left + width / 2, y: top + height / 2, zoom: clamp(zoom, MIN_FIT_ZOOM, MAX_ZOOM) };
}

/** Return the image point (`x`, `y`) at the centre of a pane, and the `zoom` in CSS pixels per image pixel. */
export const getCamera = () => viewState.camera ?? computeFitCamera();

export function screenToImage(screenX, screenY) {
  const { x, y, zoom } = getCamera();
  const [paneWidth, paneHeight] = getPaneSize();
  return [x + (screenX - paneWidth / 2) / zoom, y + (screenY - paneHeight / 2) / zoom];
}

const getVisibleBounds = () => [...screenToImage(0, 0), ...screenToImage(...getPaneSize())];

/**
 * Return the windows for the server to render, each as [left, top, right, bottom, scale].
 * The first is an overview of the displayed box, so that panning exposes no gap. The second is the zoomed region.
 */
export function getRenderWindows() {
  const [left, top, width, height] = getDisplayedBox();
  const overview = [left, top, left + width, top + height, computeFitCamera().zoom * devicePixelRatio];
  if (!viewState.camera) return [overview];
  return [overview, [...getVisibleBounds(), viewState.camera.zoom * devicePixelRatio]];
}

function moveCamera(x, y, zoom) {
  const [left, top, width, height] = getDisplayedBox();
  updateViewState({ camera: { x: clamp(x, left, left + width), y: clamp(y, top, top + height), zoom } });
}

export const zoomToFit = () => updateViewState({ camera: null });

/** Move the image by an offset in CSS pixels. */
export function panBy(offsetX, offsetY) {
  const { x, y, zoom } = getCamera();
  moveCamera(x - offsetX / zoom, y - offsetY / zoom, zoom);
}

/** Multiply the zoom by `factor`, keeping the image point `anchor` (by default the centre) fixed on screen. */
export function zoomBy(factor, anchor) {
  const { x, y, zoom } = getCamera();
  const newZoom = clamp(zoom * factor, Math.min(computeFitCamera().zoom / 2, 1), MAX_ZOOM);
  const [anchorX, anchorY] = anchor ?? [x, y];
  moveCamera(anchorX + ((x - anchorX) * zoom) / newZoom, anchorY + ((y - anchorY) * zoom) / newZoom, newZoom);
}

/** Centre the view on an image point, unless it is already visible. */
export function revealPoint(x, y) {
  const [left, top, right, bottom] = getVisibleBounds();
  if (x < left || x > right || y < top || y > bottom) moveCamera(x, y, getCamera().zoom);
}
