// What a preset's sweep shows beyond any other sweep.

import { h, update } from "../dom.js";
import * as format from "../format.js";
import { card, facts, muted } from "../widgets.js";

// The number of the trial with which a preset scores XGBoost's defaults.
const DEFAULTS_TRIAL = 1;

export const scoresDefaults = (job, trial) => job.spec.preset && trial.number === DEFAULTS_TRIAL;

/** Whether `trial` beat a finished preset's best, as the defaults do if they may not be chosen. */
export function wasPassedOver(job, trial) {
  const sign = job.goal.direction === "maximize" ? -1 : 1;
  return scoresDefaults(job, trial) && sign * trial.score < sign * job.result?.best.score;
}

/** How a finished preset validated its trials, and what it made its model of. */
export function presetPanel() {
  const element = h("div");
  function refresh(job) {
    const { result, spec } = job;
    const found = result?.validation && [
      ["Validation", validation(job)],
      ["Best parameters", parameterList(result.best)],
      ["Model", origin(result)],
    ];
    update(element, found && card(`Preset: ${spec.preset}`, facts(found)));
  }
  return { element, refresh };
}

/** A trial's parameters in one wrapping list. Those that tell trials apart come first. */
export function parameterList({ number, params }) {
  if (number === DEFAULTS_TRIAL) return "XGBoost's defaults";
  const samples = (name) => name.includes("sample");
  const names = Object.keys(params).sort((a, b) => samples(a) - samples(b) || a.localeCompare(b));
  const item = (name) => h("span", {}, muted(`${name} `), format.parameter(params[name]));
  return h("div", { class: "parameters" }, names.map(item));
}

function validation({ result, spec }) {
  const { data } = spec.train;
  const group = spec.fold_by ?? data.validation_by;
  const { sample_rows: sampleRows } = result.validation;
  return [
    `The best trial was scored on ${scoredRows(result, spec)}`,
    group && `, split by ${group}`,
    ".",
    sampleRows && ` The trials ran on a sample of ${format.counted(sampleRows, "row")}.`,
  ];
}

function scoredRows(result, spec) {
  const { folds, fraction } = result.validation;
  const { time, validation_from: from } = spec.train.data;
  if (folds) {
    // A budget can end the search before the best trial has run every fold.
    const done = result.trials.find((it) => it.number === result.best.number).fold_scores.length;
    return `${done < folds ? `${done} of ` : ""}${folds} ${time ? "backtest folds" : "folds"}`;
  }
  if (fraction) {
    return `${time ? "the latest" : "a held-out"} ${format.percent(fraction)} of the rows`;
  }
  return from === undefined ? `the set ${spec.eval_set}` : `the rows from ${from} on`;
}

function origin({ best, trials, averaged }) {
  if (trials.some((trial) => trial.job_ids.includes(best.job_id))) {
    return `That of trial ${best.number}, which was not refitted.`;
  }
  const numbers = format.list(averaged.map(String));
  return averaged.length > 1
    ? `The average of trials ${numbers}, each refitted on all training rows.`
    : `Trial ${best.number}, refitted on all training rows.`;
}
