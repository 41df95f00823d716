// Request scheduling for one preview: throttling, progressive refinement, and discarding stale responses.

import { requestTiles } from "./api.js";
import { replaceFlagsWithLabels } from "./messages.js";
import { clearError, showError, trackProgress } from "./notifications.js";

const PENDING_TIMEOUT_MS = 400; // How long a new request waits for a pending one.
const REFINE_DEBOUNCE_MS = 250; // How long the settings must be unchanged before the exact result is requested.
const PROGRESS_LABELS = { edges: "Finding edges", sketch: "Drawing", outline: "Finding shapes" };

/** Create a query, with the keys that identify which settings it shares with another. */
function createQuery(sequenceNumber, recipe, windows) {
  const { edits, ...settings } = recipe;
  const { crop, band, range, max_side } = recipe.options;
  const taskKey = JSON.stringify([recipe.imageId, recipe.job]);
  return {
    sequenceNumber,
    recipe,
    windows,
    taskKey,
    // Queries with the same detectionKey share the server's cached edge map.
    detectionKey: JSON.stringify([taskKey, recipe.detector, crop, band, range, max_side]),
    settingsKey: JSON.stringify(settings),
    recipeKey: JSON.stringify(recipe),
    windowsKey: JSON.stringify(windows),
  };
}

/**
 * Keeps one preview in step with the settings. It accepts a low-resolution ("rough") preview first, then requests
 * the exact one. A response never replaces that of a newer query.
 */
export class PreviewLoader {
  /** The last successful response, with the `query` that produced it. */
  preview = null;
  error = null;
  #latestQuery = null;
  #queryCount = 0;
  #completedSequenceNumber = 0;
  #pendingRequests = new Set();
  #sendTimer;

  constructor(path, onChange) {
    this.path = path;
    this.onChange = onChange;
  }

  /** Whether `preview` is the exact result of the current settings. */
  get isCurrent() {
    return Boolean(this.preview) && !this.preview.isDraft && this.preview.query.recipeKey === this.#latestQuery?.recipeKey;
  }

  /** Whether no further request is needed. */
  get isIdle() {
    if (!this.#latestQuery) return true;
    return this.#completedSequenceNumber === this.#latestQuery.sequenceNumber && (this.isCurrent || Boolean(this.error));
  }

  /** Schedule a preview of `recipe`, rendered for `windows`, unless it has been requested already. */
  load(recipe, windows) {
    const query = createQuery(++this.#queryCount, recipe, windows);
    const previous = this.#latestQuery;
    if (query.recipeKey === previous?.recipeKey && (query.windowsKey === previous.windowsKey || this.error)) return;
    if (query.taskKey !== previous?.taskKey) this.clear();
    this.#latestQuery = query;
    this.#scheduleRequest();
  }

  clear() {
    for (const request of this.#pendingRequests) request.controller.abort();
    clearTimeout(this.#sendTimer);
    clearError(this);
    this.preview = this.error = this.#latestQuery = null;
  }

  #scheduleRequest() {
    clearTimeout(this.#sendTimer);
    if (this.isIdle) return;
    const query = this.#latestQuery;
    const isRefinement = this.#completedSequenceNumber === query.sequenceNumber;
    const competing = [...this.#pendingRequests].filter((request) => request.isRefinement === isRefinement);
    if (competing.some((request) => request.query === query)) return;
    // Let a request with the same edge map finish, because the next one reuses its work.
    const sharesDetection = competing.some((request) => request.query.detectionKey === query.detectionKey);
    if (sharesDetection && (isRefinement || competing.length > 1)) return;
    const remainingTimes = competing.map(({ startTime }) => startTime + PENDING_TIMEOUT_MS - performance.now());
    const delay = isRefinement ? REFINE_DEBOUNCE_MS : Math.max(0, ...remainingTimes);
    if (delay) this.#sendTimer = setTimeout(() => this.#sendRequest(query, isRefinement), delay);
    else this.#sendRequest(query, isRefinement);
  }

  async #sendRequest(query, isRefinement) {
    for (const pending of this.#pendingRequests) {
      if (pending.query.detectionKey !== query.detectionKey) pending.controller.abort();
    }
    const request = { query, isRefinement, startTime: performance.now(), controller: new AbortController() };
    const { signal } = request.controller;
    // A pan or a mask edit must not degrade an exact preview to a rough one.
    const isExactForSettings = this.preview?.isDraft === false && this.preview.query.settingsKey === query.settingsKey;
    const payload = { ...query.recipe, windows: query.windows, allowsDraft: !isRefinement && !isExactForSettings };
    const label = isRefinement ? "Refining" : PROGRESS_LABELS[query.recipe.job] ?? "Reading the image";

    this.#pendingRequests.add(request);
    const response = await trackProgress(label, requestTiles(this.path, payload, signal)).catch((error) => error);
    this.#pendingRequests.delete(request);
    if (!signal.aborted && query.sequenceNumber >= this.#completedSequenceNumber) this.#handleResponse(query, response);
    this.#scheduleRequest();
  }

  #handleResponse(query, response) {
    if (response instanceof Error) {
      if (query !== this.#latestQuery) return;
      this.error = response;
      showError(this, replaceFlagsWithLabels(response.message));
    } else {
      this.error = null;
      this.preview = Object.assign(response, { query });
      clearError(this);
    }
    this.#completedSequenceNumber = query.sequenceNumber;
    this.onChange();
  }
}
