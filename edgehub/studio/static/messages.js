// Adapts the server's messages, which spell options as command-line flags, to the page's labels.

import { capitalise, formatLabel } from "./dom.js";
import { getTaskControls } from "./store.js";

const FLAG_PATTERN = /(?<=^|[\s(])--([a-z]+(?:-[a-z]+)*)(?: ([\w.]*\w))?/g;
const NUMBER_OR_METAVAR_PATTERN = /^([\d.]+|[A-Z])$/;

/** Replace each flag, and a value that follows it, with its control's label: `--source photo` becomes “Source: photo”. */
export function replaceFlagsWithLabels(text) {
  const controls = [...getTaskControls(), { name: "detector" }];
  return text.replace(FLAG_PATTERN, (match, flag, nextWord) => {
    const control = controls.find(({ name }) => name === flag.replaceAll("-", "_"));
    if (!control) return match;
    const label = formatLabel(control.name);
    if (!nextWord) return `“${label}”`;
    const isValue = control.choices?.includes(nextWord) || NUMBER_OR_METAVAR_PATTERN.test(nextWord);
    return isValue ? `“${label}: ${nextWord}”` : `“${label}” ${nextWord}`;
  });
}

/** Format a diagnostic as a sentence. On the command line it follows a file name, so it may lack a subject. */
export function formatSentence(message) {
  const sentence = /^(is|has|lies) /.test(message) ? `This image ${message}` : capitalise(message);
  return `${replaceFlagsWithLabels(sentence)}.`;
}
