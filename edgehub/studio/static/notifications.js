// The progress indicator and the error banner.

import { requestJson } from "./api.js";
import { $, updateText } from "./dom.js";

const PROGRESS_DELAY_MS = 350;
const ELAPSED_TIME_DELAY_MS = 2000;
const PROGRESS_REFRESH_MS = 150;
const STATUS_POLL_MS = 1000;

const pendingOperations = new Set();
let isWarmingUp = true;
let errorSource = null;

/** Show `label` in the progress indicator until `promise` settles, and return its value. */
export async function trackProgress(label, promise) {
  const operation = { label, startTime: performance.now() };
  pendingOperations.add(operation);
  try {
    return await promise;
  } finally {
    pendingOperations.delete(operation);
    renderProgress();
  }
}

/** Like `trackProgress`, but if `promise` rejects, show the error and return undefined. */
export async function runUserAction(label, promise) {
  clearError(runUserAction);
  return trackProgress(label, promise).catch((error) => showError(runUserAction, error.message));
}

/** Show `message` in the error banner. `source` is any object that identifies the caller to `clearError`. */
export function showError(source, message) {
  errorSource = source;
  $("#error span").textContent = message;
  $("#error").hidden = false;
}

/** Hide the error banner if its message came from `source`. */
export function clearError(source) {
  if (errorSource === source) $("#error").hidden = true;
}

function renderProgress() {
  const [oldest] = pendingOperations;
  const elapsedMs = oldest ? performance.now() - oldest.startTime : 0;
  const elapsedText = elapsedMs > ELAPSED_TIME_DELAY_MS ? ` ${Math.floor(elapsedMs / 1000)} s` : "";
  const hint = isWarmingUp && elapsedText ? " · compiling, on the first run only" : "";
  updateText($("#progress"), elapsedMs > PROGRESS_DELAY_MS ? `${oldest.label}…${elapsedText}${hint}` : "");
}

async function pollWarmUp() {
  const status = await requestJson("status").catch(() => ({}));
  isWarmingUp = status.isWarming;
  if (isWarmingUp) setTimeout(pollWarmUp, STATUS_POLL_MS);
}

$("#error button").onclick = () => clearError(errorSource);
setInterval(renderProgress, PROGRESS_REFRESH_MS);
pollWarmUp();
