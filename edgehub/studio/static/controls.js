// Builds the labelled form control of an option from the server's description of it.

import { createElement, formatLabel, updateText } from "./dom.js";
import { replaceFlagsWithLabels } from "./messages.js";

const CHOICE_LABELS = { "": "auto", True: "on", False: "off" };

let controlCount = 0;

/** Return whether edgehub infers a value when the option is unset. */
const isInferredWhenUnset = ({ widget, help }) => widget !== "text" || !help || help.includes("Default:");

// Each factory returns the `input` element, and `render(value, inferredValue)`, which updates it.
const WIDGET_FACTORIES = {
  switch(control, setValue) {
    const input = createElement("input", { type: "checkbox", role: "switch" });
    input.onchange = () => setValue(input.checked ? "True" : "False");
    return { input, render: (value) => (input.checked = (value ?? control.default) === "True") };
  },

  choice(control, setValue) {
    const values = control.default ? control.choices : ["", ...control.choices];
    const options = values.map((value) => createElement("option", { value }, CHOICE_LABELS[value] ?? value));
    const input = createElement("select", { onchange: () => setValue(input.value) }, ...options);
    return { input, render: (value) => (input.value = value ?? control.default) };
  },

  text(control, setValue) {
    const placeholder = control.default || (isInferredWhenUnset(control) ? "auto" : "none");
    const input = createElement("input", { type: "text", spellcheck: false, autocomplete: "off", placeholder });
    input.onchange = () => setValue(input.value.trim());
    let renderedValue;
    // Skip an unchanged value, so that an arriving preview does not overwrite what is being typed.
    function render(value = "") {
      if (value !== renderedValue) input.value = renderedValue = value;
    }
    return { input, render };
  },

  slider(control, setValue) {
    const { low: min, high: max, step } = control;
    const textWidget = WIDGET_FACTORIES.text(control, setValue);
    textWidget.input.ariaLabel = `${formatLabel(control.name)}, as a number`;
    const input = createElement("input", { type: "range", min, max, step });
    input.oninput = () => setValue(input.value, true);
    input.onchange = () => setValue(input.value);
    function render(value, inferredValue) {
      textWidget.render(value);
      const fallback = max === 1 ? 0.5 : min;
      input.value = [value, control.default, inferredValue, fallback].map(parseFloat).find(Number.isFinite);
      input.style.setProperty("--filled", `${(100 * (input.value - min)) / (max - min)}%`);
    }
    return { input, textInput: textWidget.input, render };
  },
};

/**
 * Create the row of one option: its label, reset button, input and help text.
 * @param {object} control The server's description: `name`, `widget`, `default` and `help`.
 * @param {(text: string | undefined, isDragging?: boolean) => void} onChange `undefined` means the default.
 * @returns {HTMLElement} The row, with a method `render(value, inferredValue, unusedReason)`.
 */
export function createControlRow(control, onChange) {
  const setValue = (text, isDragging) => onChange(text === "" || text === control.default ? undefined : text, isDragging);
  const { input, textInput, render } = WIDGET_FACTORIES[control.widget](control, setValue);
  input.id = `control-${++controlCount}`;
  const help = createElement("small", { id: `${input.id}-help` });
  input.setAttribute("aria-describedby", help.id);

  const labelText = formatLabel(control.name);
  const label = createElement("label", { htmlFor: input.id }, labelText);
  const resetButton = createElement("button", { className: "icon", title: "Reset to the default", ariaLabel: `Reset ${labelText}` }, "↺");
  resetButton.onclick = () => {
    setValue("");
    input.focus();
  };

  const row = createElement("div", { className: `control ${control.widget}` }, label, resetButton, textInput, input, help);
  row.render = (value, inferredValue, unusedReason) => {
    render(value, inferredValue);
    updateText(help, replaceFlagsWithLabels(unusedReason ? `Not used: ${unusedReason}.` : control.help));
    row.dataset.setting = control.widget === "switch" && value === "True" ? labelText : `${labelText} ${value}`;
    row.classList.toggle("is-set", value !== undefined);
    row.classList.toggle("is-automatic", value === undefined && !control.default);
    row.classList.toggle("is-unused", Boolean(unusedReason));
  };
  return row;
}
