// The three previews on the stage, which are reloaded whenever the store changes.

import { $ } from "./dom.js";
import { PreviewLoader } from "./preview-loader.js";
import { buildRecipe, getState, getViewMode, notifySubscribers, subscribe } from "./store.js";
import { getRenderWindows } from "./viewport.js";

/** The input image. */
export const sourceLoader = new PreviewLoader("photo", notifySubscribers);
/** The result that Save writes. */
export const resultLoader = new PreviewLoader("preview", notifySubscribers);
/** The second detector's result, in the compare view. */
export const comparisonLoader = new PreviewLoader("preview", notifySubscribers);

const LOADERS = [sourceLoader, resultLoader, comparisonLoader];

subscribe(() => {
  const { image, taskName, imageOptions } = getState();
  if (!image) return LOADERS.forEach((loader) => loader.clear());
  const windows = getRenderWindows();
  const resultWindows = taskName === "outline" ? [] : windows; // Shapes are vectors, so they need no tiles.
  sourceLoader.load({ imageId: image.id, options: { range: imageOptions.range, band: imageOptions.band } }, windows);
  resultLoader.load(buildRecipe(), resultWindows);
  if (getViewMode() === "compare") comparisonLoader.load(buildRecipe("comparisonDetector"), resultWindows);
  else comparisonLoader.clear();
  $("#stage").ariaBusy = !LOADERS.every((loader) => loader.isIdle);
});
