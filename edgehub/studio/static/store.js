// Application state, persisted in sessionStorage across reloads.
//
// The "state" (image, task, options and mask edits) has an undo history. `viewState` (camera, tool, theme) has none.

import { requestJson } from "./api.js";

const MAX_HISTORY_LENGTH = 200;
const PERSIST_DELAY_MS = 500;
const STORAGE_KEY = location.pathname;

/** The server's description of the tasks, their options and the detectors. */
export const catalogue = await requestJson("catalogue");

export const createDetectorSettings = (name) => ({ name, options: {} });

function createSession() {
  const tasks = Object.entries(catalogue.jobs).map(([name, { format }]) => [name, {
    format,
    options: {},
    editIds: [],
    detector: createDetectorSettings(catalogue.defaultDetector),
    comparisonDetector: createDetectorSettings(catalogue.detectors[0].name),
  }]);
  return {
    history: [{ image: catalogue.initialImage, taskName: "edges", imageOptions: {}, tasks: Object.fromEntries(tasks) }],
    historyIndex: 0,
    // States refer to mask edits by id, so that each stroke is stored once for the whole history.
    editsById: {},
    lastEditId: 0,
    viewState: {
      modes: { edges: "result", sketch: "result", outline: "overlay" },
      tool: "move",
      brushDiameter: 40,
      splitFraction: 0.5,
      camera: null,
      theme: null,
      expanded: { table: true },
    },
  };
}

const session = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? createSession();
const subscribers = [];
let isCoalescing = false;
let persistTimer;

export const viewState = session.viewState;
export const getState = () => session.history[session.historyIndex];
export const getViewMode = () => viewState.modes[getState().taskName];
export const subscribe = (subscriber) => subscribers.push(subscriber);

/** Return the settings of the selected task: its format, options, mask edits and detectors. */
export const getTask = (state = getState()) => state.tasks[state.taskName];

/** Return the descriptions of the selected task's controls. */
export const getTaskControls = () => catalogue.jobs[getState().taskName].groups.flatMap((group) => group.controls);

/** Return the selected task's mask edits, oldest first, each with its id as `number`. */
export const getMaskEdits = () => getTask().editIds.map((id) => ({ number: id, ...session.editsById[id] }));

/** Return the object that stores the option `name`: the image's, which all tasks share, or the task's. */
export function getOptionStore(name, state = getState()) {
  return catalogue.ofThePicture.includes(name) ? state.imageOptions : getTask(state).options;
}

const getDefaultDetector = (task) => catalogue.detectorsByStyle[task.options.style] ?? catalogue.defaultDetector;

/** Set an option of `draft`, inside an `updateState` callback. An unmodified default detector follows the style. */
export function setOption(draft, name, text) {
  const task = getTask(draft);
  const usesDefault = task.detector.name === getDefaultDetector(task)
    && Object.values(task.detector.options).every((value) => value === undefined);
  getOptionStore(name, draft)[name] = text;
  if (usesDefault) task.detector = createDetectorSettings(getDefaultDetector(task));
}

/**
 * Build the request from which the server computes the selected task's result.
 * @param {"detector" | "comparisonDetector"} role Which of the task's detectors to use.
 */
export function buildRecipe(role = "detector") {
  const task = getTask();
  return {
    imageId: getState().image.id,
    job: getState().taskName,
    format: task.format,
    detector: task[role],
    options: Object.fromEntries(getTaskControls().map(({ name }) => [name, getOptionStore(name)[name]])),
    edits: getMaskEdits(),
  };
}

/**
 * Apply `mutate` to a copy of the state, and push the copy onto the undo history if it differs.
 * @param {(draft: object) => void} mutate
 * @param {boolean} isDragging Coalesce this update with the next, so that a whole drag is one undo step.
 */
export function updateState(mutate, isDragging = false) {
  const draft = structuredClone(getState());
  mutate(draft);
  if (JSON.stringify(draft) !== JSON.stringify(getState())) {
    const retainedCount = session.historyIndex + (isCoalescing ? 0 : 1);
    session.history = [...session.history.slice(0, retainedCount), draft].slice(-MAX_HISTORY_LENGTH);
    session.historyIndex = session.history.length - 1;
    isCoalescing = true;
  }
  isCoalescing &&= isDragging;
  notifySubscribers();
}

/** Append a brush stroke or a polygon to the mask of `draft`, inside an `updateState` callback. */
export function addMaskEdit(draft, edit) {
  session.editsById[++session.lastEditId] = edit;
  getTask(draft).editIds.push(session.lastEditId);
}

const canMoveInHistory = (offset) => Boolean(session.history[session.historyIndex + offset]?.image);

function moveInHistory(offset) {
  if (canMoveInHistory(offset)) session.historyIndex += offset;
  isCoalescing = false;
  notifySubscribers();
}

export const canUndo = () => canMoveInHistory(-1);
export const canRedo = () => canMoveInHistory(1);
export const undo = () => moveInHistory(-1);
export const redo = () => moveInHistory(1);

export function updateViewState(changes) {
  Object.assign(viewState, changes);
  notifySubscribers();
}

export function notifySubscribers() {
  for (const subscriber of subscribers) subscriber();
  clearTimeout(persistTimer);
  persistTimer = setTimeout(persistSession, PERSIST_DELAY_MS);
}

function persistSession() {
  const withoutHistory = { ...session, history: [getState()], historyIndex: 0 };
  for (const candidate of [session, withoutHistory]) {
    const usedIds = candidate.history.flatMap((state) => Object.values(state.tasks).flatMap((task) => task.editIds));
    const editsById = Object.fromEntries(usedIds.map((id) => [id, session.editsById[id]]));
    try {
      sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ ...candidate, editsById }));
      return;
    } catch {
      // The storage quota is exceeded: fall back to the current state alone.
    }
  }
}

addEventListener("pagehide", persistSession);
