// Entry point. Each module subscribes to the store when it is imported.

// The header must subscribe first, because it sets the layout that the other modules measure.
import "./header.js";
import "./previews.js";
import "./stage.js";
import "./settings-panel.js";
import "./measurement-table.js";
import "./export-panel.js";
import "./image-input.js";
import "./shortcuts.js";
import { notifySubscribers } from "./store.js";

notifySubscribers();
