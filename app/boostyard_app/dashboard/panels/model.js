// The model panel: what a finished train job or sweep has made.

import { get, jobPath } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { card, facts, muted } from "../widgets.js";

const MAX_CLASSES_SHOWN = 50;

export function modelPanel() {
  const element = h("div");
  let trainer;

  async function refresh(job, signal) {
    if (!job.result) return;
    // A sweep's result does not describe its model, but the job that trained the model does.
    trainer ??= job.kind === "train" ? job : await get(jobPath(job.result.best.job_id), {}, signal);
    const { result, spec } = trainer;
    const list = facts([
      ["Predicts", spec.data.label && format.list([spec.data.label].flat())],
      ["Classes", result.classes && classList(result.classes)],
      ["Best round", result.best_round && bestRound(trainer)],
      ["Test rows", spec.data.test_fraction && testRows(spec.data)],
      ["SHA-256", h("code", {}, job.result.model.sha256)],
    ]);
    update(element, card("Model", list));
  }

  return { element, refresh };
}

/** The set and the metric that early stopping watched in a finished train job. */
export function watched({ result, spec }) {
  const sets = Object.keys(result.metrics);
  const set = spec.early_stopping.eval_set ?? sets.find((name) => name !== "train");
  // Version 0.1.0 did not record the metric, which is by default the last one.
  const metric =
    result.watched_metric ?? spec.early_stopping.metric ?? Object.keys(result.metrics[set]).at(-1);
  return { set, metric, score: result.metrics[set][metric] };
}

/** The last metric of the last eval set, or of the training set if there is no other. */
export function lastScore(metrics) {
  const sets = Object.keys(metrics);
  const set = sets.findLast((name) => name !== "train") ?? sets[0];
  const [metric, score] = Object.entries(metrics[set] ?? {}).at(-1) ?? [];
  return { set, metric, score };
}

function bestRound(job) {
  const { set, metric, score } = watched(job);
  return (
    `${format.count(job.result.best_round)}, where the model ends. Early stopping watched ` +
    `${metric} on ${set}, which was ${format.score(score)} at that round.`
  );
}

function classList(classes) {
  const isPositive = (index) => classes.length === 2 && index === 1;
  const chip = (name, index) =>
    h("span", { class: "chip" }, String(name), isPositive(index) && muted(" (positive)"));
  const more = classes.length - MAX_CLASSES_SHOWN;
  return h(
    "div",
    { class: "chips" },
    classes.slice(0, MAX_CLASSES_SHOWN).map(chip),
    more > 0 && muted(`and ${format.count(more)} more`),
  );
}

function testRows({ test_fraction: fraction, time }) {
  const which = time
    ? `The latest ${format.percent(fraction)}`
    : `A random ${format.percent(fraction)}`;
  return `${which} of the rows were set aside, and played no part in training.`;
}
