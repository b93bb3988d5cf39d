// The evaluation panel of a train job or a sweep: the report on the rows that it did not train on.

import { actionButtons } from "../actions.js";
import { get, post } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { hasRole } from "../session.js";
import { badge, card, hasEnded, jobLink, notice } from "../widgets.js";

/** The `metadata` with which the New job page asks this panel to start the evaluation by itself. */
export const WANTS_REPORT = { dashboard: "evaluate when trained" };
const LABEL = "evaluation-of";
const METRICS_SHOWN = 4;

export function evaluationPanel(refreshPage, pageSignal) {
  const element = h("div");
  const button = actionButtons(draw, pageSignal);
  let job;
  let evaluation;

  const dataOf = () => (job.spec.train ?? job.spec).data;
  const isWanted = () => job.metadata?.dashboard === WANTS_REPORT.dashboard && !job.parent_id;

  /** Whether an evaluate job with no `data` would find rows. A refit keeps only its test rows. */
  function hasRows() {
    if (dataOf().test_fraction) return true;
    const sets = job.kind === "train" ? Object.keys(job.result?.rows ?? {}) : [];
    return sets.includes("valid") || sets.length === 2;
  }

  function submit(idempotencyKey) {
    const { resources } = job.spec.train ?? job.spec;
    const spec = {
      kind: "evaluate",
      name: format.jobName(`Report on ${job.name || job.id}`),
      labels: { [LABEL]: job.id },
      model: job.id,
      resources: { pool: resources.pool },
    };
    return post("jobs", spec, idempotencyKey);
  }

  async function refresh(latest, signal) {
    job = latest;
    if (job.state === "succeeded" && hasRows()) {
      const query = { kind: "evaluate", label: `${LABEL}:${job.id}`, limit: 1 };
      [evaluation] = (await get("jobs", query, signal)).items;
      // The key is fixed, so that two open tabs start only one job.
      if (!evaluation && isWanted() && hasRole("member"))
        evaluation = await submit(`report-${job.id}`);
    }
    draw();
    return Boolean(evaluation) && !hasEnded(evaluation);
  }

  function draw() {
    const content = body();
    update(element, content && card("Report", h("div", { class: "padded" }, content)));
  }

  function body() {
    const start = (text) =>
      hasRole("member") &&
      h(
        "div",
        {},
        button(text, () => submit().then(refreshPage)),
      );
    if (!hasEnded(job)) {
      return (
        isWanted() &&
        h("p", { class: "muted" }, "This page makes the report once the model is trained.")
      );
    }
    if (job.state !== "succeeded" || !hasRows()) return null;
    if (!evaluation) {
      const text = "A report scores the model on the rows that this job did not train on.";
      return hasRole("member") && [h("p", { class: "muted" }, text), start("Make a report")];
    }
    if (evaluation.state === "succeeded") return findings(evaluation, dataOf());
    const cause = evaluation.error ?? evaluation.reason;
    return [
      h("p", {}, jobLink(evaluation.id, "The evaluation"), " ", badge(evaluation.state)),
      cause && notice(evaluation.error ? "bad" : "active", cause),
      hasEnded(evaluation) && start("Try again"),
    ];
  }

  return { element, refresh };
}

function findings({ id, result, warnings }, data) {
  const names = [...new Set([result.main_metric, ...Object.keys(result.metrics)])];
  const figure = (name) =>
    h(
      "div",
      {},
      h("dt", { class: "muted" }, name),
      h("dd", { class: "figure" }, format.score(result.metrics[name])),
    );
  const rows = format.counted(result.rows, data.test_fraction ? "test row" : "held-out row");
  // An eval set can repeat the training rows, and the warning below then says so.
  const areUnseen = !warnings.some((warning) => warning.code === "eval_in_train");
  return [
    h("dl", { class: "figures" }, names.slice(0, METRICS_SHOWN).map(figure)),
    h(
      "p",
      { class: "muted" },
      `Measured on ${rows}`,
      areUnseen && ", which this job did not train on",
      ".",
    ),
    warnings.map((warning) => notice("warn", warning)),
    h("div", {}, h("a", { class: "button primary", href: `#/jobs/${id}` }, "Read the report")),
  ];
}
