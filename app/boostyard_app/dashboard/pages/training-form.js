// The second step of a new job: choosing what to predict, from the columns of an inspect job.

import { field, handleSubmit, hintOf } from "../actions.js";
import { post } from "../api/calls.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { COLUMN_FACTS } from "../panels/columns.js";
import { WANTS_REPORT } from "../panels/evaluation.js";
import { recall, remember } from "../place.js";
import { card, muted, table } from "../widgets.js";

const TEST_FRACTION = 0.2;
const LABEL_TYPES = ["text", "booleans", "whole numbers", "numbers"];
const TIME_TYPES = ["dates", "whole numbers", "numbers"];
const PRESETS = {
  fast: ["Fast", "Tries three sets of parameters."],
  best: ["Best", "Tries seven, and takes several times as long for a slightly better model."],
};

export function trainingForm(inspection, fileName, pageSignal) {
  const { columns } = inspection.result;
  const hasOwnLabel = columns.some((column) => column.type === "sparse rows"); // It is LIBSVM.
  // The choices are kept for Back, so that a job that failed can be changed and started again.
  const saved = recall("choices") ?? { preset: "fast", leftOut: [] };

  const label = columnSelect(columns, LABEL_TYPES, "Choose a column", saved.label);
  label.required = true;
  const time = columnSelect(columns, TIME_TYPES, "None", saved.time);
  const name = h("input", { value: saved.name, maxlength: 256, autocomplete: "off" });
  const featureBoxes = new Map(
    columns.map((column) => [
      column,
      h("input", { type: "checkbox", "aria-label": `Learn from ${column.name}` }),
    ]),
  );
  const areClasses = h("input", { type: "checkbox", checked: saved.areClasses });
  const classesChoice = h(
    "label",
    { class: "option" },
    areClasses,
    "These numbers stand for classes, and not for amounts",
  );
  const leftOut = new Set(saved.leftOut);
  const testNote = hintOf();
  const form = h("form", { class: "page", "aria-label": "Training", onchange: showChoices });

  const defaultName = () =>
    format.jobName(label.value ? `${label.value} from ${fileName}` : fileName);
  const hasOtherRole = (column) => [label.value, time.value].includes(column.name);

  function showChoices() {
    for (const [column, box] of featureBoxes) {
      box.disabled = !column.type || hasOtherRole(column);
      box.checked = !box.disabled && !leftOut.has(column.name);
    }
    classesChoice.hidden = !mayBeClasses(columns.find((column) => column.name === label.value));
    areClasses.checked &&= !classesChoice.hidden;
    const isSame = time.value && time.value === label.value;
    time.setCustomValidity(isSame ? "The time cannot be the column to predict." : "");
    name.placeholder = defaultName();
    testNote.textContent =
      `${time.value ? "The latest" : "A random"} fifth of the rows is set aside, and the report ` +
      "scores the model on those. Rows with nothing to predict are left out, with a warning.";
    const preset = form.elements.preset.value;
    remember("choices", {
      label: label.value,
      time: time.value,
      name: name.value,
      preset,
      areClasses: areClasses.checked,
      leftOut: [...leftOut],
    });
  }

  async function start() {
    const { input, exclude, ...reading } = inspection.spec.data;
    const isUnwanted = (column) => !hasOtherRole(column) && !featureBoxes.get(column).checked;
    const data = {
      ...reading,
      train: input,
      label: label.value || null,
      time: time.value || null,
      exclude: [...exclude, ...columns.filter(isUnwanted).map((column) => column.name)],
      test_fraction: TEST_FRACTION,
      drop_missing_labels: true,
    };
    const job = await post("jobs", {
      kind: "tune",
      name: name.value.trim() || defaultName(),
      preset: form.elements.preset.value,
      metadata: WANTS_REPORT,
      train: {
        data,
        params: areClasses.checked ? { objective: "multi:softprob" } : {},
        resources: { pool: inspection.spec.resources.pool },
      },
    });
    if (!pageSignal.aborted) location.hash = `#/jobs/${job.id}`;
  }

  for (const [column, box] of featureBoxes) {
    box.onchange = () => leftOut[box.checked ? "delete" : "add"](column.name);
  }
  const roles = [
    field(
      "Column to predict",
      label,
      "Also called the label. Text, or 0 and 1, are classes. Other numbers are amounts.",
    ),
    classesChoice,
    field(
      "Time column (optional)",
      time,
      "If the model will predict the future, this tests it on later rows than it learns from.",
    ),
  ];
  const choices = [
    hasOwnLabel ? h("p", {}, "This is a LIBSVM file, which has its own label.") : roles,
    presetChoice(saved.preset),
    field("Name (optional)", name),
  ];
  form.append(card("Training", h("div", { class: "padded" }, choices)));
  if (!hasOwnLabel) form.append(featuresCard(columns, featureBoxes));
  const submit = h("button", { class: "primary" }, "Start training");
  form.append(h("div", { class: "start" }, handleSubmit(form, start), submit, testNote));
  showChoices();
  return form;
}

/** Whole numbers such as 1, 2 and 3 could be classes or amounts, so the user must say which. */
function mayBeClasses(column) {
  const isZeroOrOne = (example) => ["0", "1"].includes(example.trim());
  return column?.type === "whole numbers" && !column.examples.every(isZeroOrOne);
}

function columnSelect(columns, types, noneText, chosen) {
  const option = ({ name, type }) =>
    h("option", { value: name, selected: name === chosen }, `${name} (${type})`);
  const suitable = columns.filter((column) => types.includes(column.type));
  return h("select", {}, h("option", { value: "" }, noneText), suitable.map(option));
}

function presetChoice(chosen) {
  const option = ([value, [title, meaning]]) =>
    h(
      "label",
      { class: "option" },
      h("input", { type: "radio", name: "preset", value, checked: value === chosen }),
      h("span", {}, h("b", {}, title), " ", muted(meaning)),
    );
  return h(
    "fieldset",
    { class: "options" },
    h("legend", {}, "Preset"),
    Object.entries(PRESETS).map(option),
  );
}

function featuresCard(columns, boxes) {
  const learn = { title: "Learn from", numeric: true, cell: (column) => boxes.get(column) };
  const advice = "Leave out ids, and anything that will not be known when a prediction is needed.";
  return card("Columns", [
    h("p", { class: "padded muted" }, advice),
    table("Columns", [...COLUMN_FACTS, learn], columns, (column) => column.name),
  ]);
}
