// DOM and string helpers. Strings are only ever inserted as text nodes, never parsed as HTML.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

/** Create an element with the given properties. Falsy children are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Set the text only if it differs, which preserves the selection and avoids repeated screen reader output. */
export function updateText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Convert an option name to its label: "pixel_size" becomes "Pixel size". */
export const formatLabel = (name) => capitalise(name.replaceAll("_", " "));

/**
 * Call `onSelect(value)` when a radio button of the group `name` is selected.
 * @returns {(value: string, visibleValues?: string[]) => void} A function that updates the group.
 */
export function bindRadioGroup(name, onSelect) {
  const inputs = $$(`input[name=${name}]`);
  for (const input of inputs) input.onchange = () => onSelect(input.value);
  return (value, visibleValues) => {
    for (const input of inputs) {
      input.checked = input.value === value;
      input.parentElement.hidden = Boolean(visibleValues) && !visibleValues.includes(input.value);
    }
  };
}
