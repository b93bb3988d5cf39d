// Everything that the dashboard shows differently for each kind of job.
//
// panels:       the rows of panels between the summary and the logs.
// downloads:    the download buttons of a job that succeeded. The first is the primary button.
// resultTiles:  the summary's tiles for a job that has a result.
// cancelEffect: what the confirmation dialog says that cancelling does.
// hasChildren:  whether the heading links to the job's child jobs.

import * as format from "./format.js";
import { curvesPanel } from "./panels/curves.js";
import { attemptsPanel, eventsPanel } from "./panels/history.js";
import { importancePanel } from "./panels/importance.js";
import { sourcesPanel } from "./panels/sources.js";
import { trialsPanel } from "./panels/trials.js";
import { jobLink, tile } from "./widgets.js";

const MODEL_DOWNLOADS = [
  { text: "Download model", output: "model", format: "ubj" },
  { text: "As JSON", output: "model", format: "json" },
];

// The defaults, which an entry in `KINDS` overrides. A newer API replica may serve a kind that this
// page does not know, and such a job is shown with the defaults alone.
const DEFAULTS = {
  panels: () => [[attemptsPanel(), eventsPanel()]],
  downloads: [],
  resultTiles: () => null,
  cancelEffect: "It ends now and frees its resources. Any checkpoints stay.",
  hasChildren: false,
};

export const KINDS = {
  train: {
    panels: (pageSignal) => [
      [curvesPanel(pageSignal)],
      [importancePanel(), eventsPanel()],
      [sourcesPanel()],
      [attemptsPanel()],
    ],
    downloads: MODEL_DOWNLOADS,
    resultTiles: trainTiles,
  },
  predict: {
    panels: () => [[sourcesPanel()], [attemptsPanel(), eventsPanel()]],
    downloads: [
      { text: "Download predictions", output: "predictions", format: "parquet" },
      { text: "As CSV", output: "predictions", format: "csv" },
    ],
    resultTiles: predictTiles,
  },
  tune: {
    panels: (pageSignal) => [[trialsPanel(pageSignal)], [eventsPanel()]],
    downloads: MODEL_DOWNLOADS,
    resultTiles: tuneTiles,
    cancelEffect: "It ends now, and so do all its trials.",
    hasChildren: true,
  },
};

export function kindOf(job) {
  return { ...DEFAULTS, ...KINDS[job.kind] };
}

function trainTiles({ result }) {
  const sets = Object.keys(result.metrics);
  const set = sets.findLast((name) => name !== "train") ?? sets[0];
  const [metric, value] = Object.entries(result.metrics[set] ?? {}).at(-1) ?? [];
  const features = format.counted(result.features.length, "feature");
  const size = format.bytes(result.model.bytes);
  return [
    metric && tile(`Model's ${metric}`, format.score(value), `on ${set}`),
    tile("Model", format.counted(result.rounds, "round"), `${features} · ${size}`),
  ];
}

function predictTiles({ result }) {
  const scores = Object.entries(result.metrics ?? {});
  return scores.map(([metric, value]) => tile(metric, format.score(value)));
}

function tuneTiles({ result, goal }) {
  const { score, number, job_id } = result.best;
  return [
    tile(`Best ${goal.metric}`, format.score(score), `trial ${number}`),
    tile("Model", format.bytes(result.model.bytes), jobLink(job_id, "The job that trained it")),
  ];
}
