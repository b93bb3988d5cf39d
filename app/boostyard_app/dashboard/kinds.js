// Everything that the dashboard shows differently for each kind of job.
//
// panels:       the rows of panels between the summary and the logs.
// downloads:    the download buttons of a job that succeeded. The first is the primary button.
// nextStep:     a link that is offered to a member once the job has succeeded.
// resultTiles:  the summary's tiles for a job that has a result.
// cancelEffect: what the confirmation dialog says that cancelling does.
// stopEffect:   the same for stopping, if the job can stop early.
// isResumable:  whether the job can go on from a checkpoint.
// hasModel:     whether the job makes a model, and so can be registered and compared.
// hasChildren:  whether the heading links to the job's child jobs.

import { queryString } from "./api/requests.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { columnsPanel } from "./panels/columns.js";
import { curvesPanel } from "./panels/curves.js";
import { evaluationPanel } from "./panels/evaluation.js";
import { attemptsPanel, eventsPanel } from "./panels/history.js";
import { importancePanel } from "./panels/importance.js";
import { lastScore, modelPanel, watched } from "./panels/model.js";
import { presetPanel } from "./panels/preset.js";
import { reportPanel } from "./panels/report.js";
import { sourcesPanel } from "./panels/sources.js";
import { trialsPanel } from "./panels/trials.js";
import { chosenOn, foldsPanel, setsPanel } from "./panels/validation.js";
import { jobLink, tile } from "./widgets.js";

const OTHER_METRICS_SHOWN = 2;
const MODEL_DOWNLOADS = [
  { text: "Download model", output: "model", format: "ubj" },
  { text: "As JSON", output: "model", format: "json" },
  { text: "For MLflow", output: "model", format: "mlflow", extension: "zip" },
];

// The defaults, which an entry in `KINDS` overrides. A newer API replica may serve a kind that this
// page does not know, and such a job is shown with the defaults alone.
const DEFAULTS = {
  panels: () => [[attemptsPanel(), eventsPanel()]],
  downloads: [],
  nextStep: () => null,
  resultTiles: () => null,
  cancelEffect: "It ends now and frees its resources. Any checkpoints stay.",
  stopEffect: null,
  isResumable: false,
  hasModel: false,
  hasChildren: false,
};

export const KINDS = {
  train: {
    panels: (pageSignal, refreshPage) => [
      [curvesPanel(pageSignal)],
      [modelPanel(), evaluationPanel(refreshPage, pageSignal)],
      [importancePanel(), eventsPanel()],
      [setsPanel()],
      [sourcesPanel()],
      [attemptsPanel()],
    ],
    downloads: MODEL_DOWNLOADS,
    resultTiles: trainTiles,
    stopEffect: "It finishes its current round, and succeeds with the model trained so far.",
    isResumable: true,
    hasModel: true,
  },
  predict: {
    panels: () => [[sourcesPanel()], [attemptsPanel(), eventsPanel()]],
    downloads: [
      { text: "Download predictions", output: "predictions", format: "parquet" },
      { text: "As CSV", output: "predictions", format: "csv" },
    ],
    resultTiles: predictTiles,
  },
  evaluate: {
    panels: (pageSignal) => [
      [reportPanel(pageSignal)],
      [sourcesPanel()],
      [attemptsPanel(), eventsPanel()],
    ],
    downloads: [
      { text: "Download report", output: "report", format: "html" },
      { text: "As JSON", output: "report", format: "json" },
    ],
    resultTiles: evaluateTiles,
  },
  tune: {
    panels: (pageSignal, refreshPage) => [
      [evaluationPanel(refreshPage, pageSignal), modelPanel()],
      [presetPanel()],
      [trialsPanel(pageSignal)],
      [foldsPanel()],
      [eventsPanel()],
    ],
    downloads: MODEL_DOWNLOADS,
    resultTiles: tuneTiles,
    cancelEffect: "It ends now, and so do all its trials.",
    stopEffect: "It cancels its running trials, and succeeds with the best one so far.",
    hasModel: true,
    hasChildren: true,
  },
  inspect: {
    panels: () => [[columnsPanel()], [sourcesPanel(), eventsPanel()]],
    nextStep: ({ id }) => {
      const href = `#/new${queryString({ columns: id })}`;
      return h("a", { class: "button primary", href }, "Train on this data");
    },
  },
};

export function kindOf(job) {
  return { ...DEFAULTS, ...KINDS[job.kind] };
}

function trainTiles(job) {
  const { result } = job;
  const { set, metric, score } = result.best_round ? watched(job) : lastScore(result.metrics);
  const features = format.counted(result.features.length, "feature");
  const size = format.bytes(result.model.bytes);
  const choice = chosenOn(result, set);
  const scoredOn = choice ? `on ${set}, which ${choice}` : `on ${set}`;
  return [
    metric && tile(`Model's ${metric}`, format.score(score), scoredOn),
    thresholdTile(result),
    tile("Model", format.counted(result.rounds, "round"), `${features} · ${size}`),
  ];
}

function thresholdTile({ threshold }) {
  if (typeof threshold !== "number") return null;
  return tile("Threshold", format.parameter(threshold), "a higher probability is positive");
}

function predictTiles({ result }) {
  const scores = Object.entries(result.metrics ?? {});
  return scores.map(([metric, value]) => tile(metric, format.score(value)));
}

function evaluateTiles({ result }) {
  const { main_metric: main, metrics, rows } = result;
  const others = Object.keys(metrics).filter((metric) => metric !== main);
  return [
    tile(main, format.score(metrics[main]), `on ${format.counted(rows, "row")}`),
    others.slice(0, OTHER_METRICS_SHOWN).map((name) => tile(name, format.score(metrics[name]))),
  ];
}

function tuneTiles({ result, goal }) {
  const { score, number, job_id } = result.best;
  return [
    tile(`Best ${goal.metric}`, format.score(score), `trial ${number}`),
    typeof result.default_score === "number" &&
      tile("XGBoost's defaults", format.score(result.default_score), "on the same rows"),
    thresholdTile(result),
    tile("Model", format.bytes(result.model.bytes), jobLink(job_id, "The job that trained it")),
  ];
}
