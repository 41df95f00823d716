// The Outline task's shapes: hit testing, hovering, and keeping or dropping them through the mask.
//
// A shape's `rings` are its outer boundary and then its holes, each as [x0, y0, x1, y1, ...] in image pixels.

import { resultLoader } from "./previews.js";
import { addMaskEdit, getMaskEdits, getTask, notifySubscribers, updateState } from "./store.js";
import { getImageBox } from "./viewport.js";

const hitTestContext = new OffscreenCanvas(1, 1).getContext("2d");
const pathCache = new WeakMap();

/** The shape under the pointer, on the stage or in the table. */
export let hoveredShape = null;

export function setHoveredShape(shape) {
  if (shape === hoveredShape) return;
  hoveredShape = shape;
  notifySubscribers();
}

/** Return the `Path2D` of `rings`, cached by the identity of the array. */
export function getPath(rings, isClosed = true) {
  if (pathCache.has(rings)) return pathCache.get(rings);
  const path = new Path2D();
  for (const ring of rings) {
    path.moveTo(ring[0], ring[1]);
    for (let i = 0; i < ring.length; i += 2) path.lineTo(ring[i], ring[i + 1]);
    if (isClosed) path.closePath();
  }
  pathCache.set(rings, path);
  return path;
}

function computeBoundingBox(ring) {
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (let i = 0; i < ring.length; i += 2) {
    left = Math.min(left, ring[i]);
    right = Math.max(right, ring[i]);
    top = Math.min(top, ring[i + 1]);
    bottom = Math.max(bottom, ring[i + 1]);
  }
  return [left, top, right - left, bottom - top];
}

/** Return [left, top, width, height] of a shape. */
export const getBoundingBox = (shape) => (shape.boundingBox ??= computeBoundingBox(shape.rings[0]));

/** Return the kept shapes, followed by the dropped ones. */
export const getAllShapes = () => [...(resultLoader.preview?.shapes ?? []), ...(resultLoader.preview?.dropped ?? [])];

function containsPoint(shape, x, y) {
  const [left, top, width, height] = getBoundingBox(shape);
  const isInBox = x >= left && x <= left + width && y >= top && y <= top + height;
  return isInBox && hitTestContext.isPointInPath(getPath(shape.rings), x, y, "evenodd");
}

/** Return the shape at an image point, or null. */
export function findShapeAt(x, y) {
  // Masking with a low-resolution outline would leave a sliver of the exact shape behind.
  if (resultLoader.preview?.isDraft) return null;
  return getAllShapes().find((shape) => containsPoint(shape, x, y)) ?? null;
}

function findMaskEdit(shape) {
  const ringsKey = JSON.stringify(shape.rings);
  return getMaskEdits().findLast((edit) => JSON.stringify(edit.rings) === ringsKey);
}

/** Drop a kept shape, or keep a dropped one. An edit that the preview does not include yet is reversed. */
export function toggleShape(shape) {
  const { query, dropped } = resultLoader.preview;
  const edit = findMaskEdit(shape);
  const isPending = edit && !query.recipe.edits.some(({ number }) => number === edit.number);
  setShapeKept(shape, isPending ? !edit.keep : dropped.includes(shape));
}

/** Keep or drop a shape. This is recorded only in the mask, so that the command line can reproduce it. */
export function setShapeKept(shape, keep) {
  const previousEdit = findMaskEdit(shape);
  const otherEdits = getMaskEdits().filter(({ number }) => number !== previousEdit?.number);
  updateState((draft) => {
    getTask(draft).editIds = otherEdits.map(({ number }) => number);
    if (!keep || otherEdits.some((edit) => !edit.keep)) addMaskEdit(draft, { keep, rings: shape.rings });
  });
}

export const clearMask = () => updateState((draft) => (getTask(draft).editIds = []));

export function dropAllShapes() {
  const [, , width, height] = getImageBox();
  updateState((draft) => {
    getTask(draft).editIds = [];
    addMaskEdit(draft, { keep: false, rings: [[0, 0, width, 0, width, height, 0, height]] });
  });
}
