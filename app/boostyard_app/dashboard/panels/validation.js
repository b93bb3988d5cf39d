// The panels on how a model was validated: a train job's sets, and a backtest's folds.

import { h, update } from "../dom.js";
import * as format from "../format.js";
import { card, muted, table } from "../widgets.js";

const CHOICES = { rounds: "number of rounds" };

/** Each set's rows, period and scores, and what its rows were used to choose. */
export function setsPanel() {
  const element = h("div");
  function refresh({ result }) {
    update(element, result && card("Sets", [setsTable(result), notes(result).map(note)]));
  }
  return { element, refresh };
}

/** The periods on which each fold of a rolling backtest trained and was scored. */
export function foldsPanel() {
  const element = h("div");
  function refresh({ result }) {
    const folds = (result?.periods ?? []).map((sets, index) => ({ ...sets, number: index + 1 }));
    const columns = [
      { title: "Fold", cell: (fold) => fold.number },
      { title: "Trained on", cell: (fold) => period(fold.train) },
      { title: "Scored on", cell: (fold) => period(fold.valid) },
    ];
    const numberOf = (fold) => fold.number;
    update(element, folds.length > 0 && card("Folds", table("Folds", columns, folds, numberOf)));
  }
  return { element, refresh };
}

/** A sentence on a set whose rows chose something, or nothing for any other set. */
export function chosenOn(result, set) {
  const choices = entry(result.chosen_on, set) ?? [];
  return choices.length > 0 && `chose the ${format.list(choices.map((it) => CHOICES[it] ?? it))}`;
}

// A user names the sets, so a name such as "constructor" must not find an inherited property.
const entry = (bySet, set) => (bySet && Object.hasOwn(bySet, set) ? bySet[set] : undefined);
const note = (text) => h("p", { class: "note muted" }, text);

function setsTable(result) {
  const scores = (set) =>
    Object.entries(entry(result.metrics, set) ?? {}).map(([metric, value]) =>
      h("div", {}, muted(`${metric} `), format.score(value)),
    );
  const hasPeriods = Object.keys(result.periods ?? {}).length > 0;
  const columns = [
    { title: "Set", cell: (set) => set },
    { title: "Rows", numeric: true, cell: (set) => format.count(result.rows[set]) },
    hasPeriods && { title: "Period", cell: (set) => period(entry(result.periods, set)) },
    { title: "Scores", cell: scores },
  ];
  return table("Sets", columns.filter(Boolean), Object.keys(result.rows), (set) => set);
}

function period(span) {
  if (!span) return format.NONE;
  const ends = [span.from, span.to].map(String);
  const areDays = ends.every((end) => /T00:00:00(Z|\+00:00)?$/.test(end));
  return ends.map((end) => (areDays ? end.split("T")[0] : end)).join(" to ");
}

function notes(result) {
  const { gap_rows: gapRows, calibration } = result;
  const choosing = Object.keys(result.rows).filter((set) => chosenOn(result, set));
  return [
    ...choosing.map(
      (set) =>
        `The rows of ${set} ${chosenOn(result, set)}, ` +
        "so its scores are a little better than those of new data would be.",
    ),
    gapRows > 0 && `The gap before the held-out period dropped ${format.counted(gapRows, "row")}.`,
    calibration &&
      `The probabilities are calibrated: each margin was multiplied by ` +
        `${format.score(calibration.scale)}` +
        (calibration.shift ? `, and shifted by ${format.score(calibration.shift)}.` : "."),
  ].filter(Boolean);
}
