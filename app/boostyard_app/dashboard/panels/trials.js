// A sweep's unfinished trials, its score plot and its leaderboard.

import { getAll, jobPath } from "../api/calls.js";
import { Chart } from "../chart.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, hasEnded, jobLink, muted, table } from "../widgets.js";
import { parameterList, scoresDefaults, wasPassedOver } from "./preset.js";

const SHOWN_AT_FIRST = 20;
const QUEUED_SHOWN = 5;
const UNFINISHED = ["running", "queued"];

export function trialsPanel(pageSignal) {
  const plot = h("div", { class: "charts" }, empty("No trial has a score."));
  const [unfinished, board] = [h("div"), h("div")];
  let chart;
  let showsAll = false;

  function drawBoard(job, allTrials) {
    const trials = allTrials.filter((trial) => !isUnfinished(trial));
    const onclick = () => {
      showsAll = !showsAll;
      drawBoard(job, allTrials);
    };
    const more = showsAll ? `Show the top ${SHOWN_AT_FIRST}` : `Show all ${trials.length}`;
    const toggle = trials.length > SHOWN_AT_FIRST && h("button", { type: "button", onclick }, more);
    const body = trials.length
      ? leaderboard(trials, job, showsAll ? trials.length : SHOWN_AT_FIRST)
      : empty(hasEnded(job) ? "No trial was started." : "No trial has ended yet.");
    update(board, card("Leaderboard", body, toggle));
  }

  async function refresh(job, signal) {
    // A sweep has neither a goal nor trials until it is prepared.
    const trials = job.goal ? await getAll(`${jobPath(job.id)}/trials`, signal) : [];
    update(unfinished, unfinishedCard(job, trials));
    drawBoard(job, trials);
    const scored = trials.filter(hasScore);
    if (!scored.length) return;
    if (!chart) {
      const better = job.goal.direction === "maximize" ? "higher" : "lower";
      chart = new Chart(`${job.goal.metric}, ${better} is better`, "trial", pageSignal);
      plot.replaceChildren(chart.element);
    }
    await chart.draw(scoreSeries(scored, job));
  }

  return { element: h("div", { class: "page" }, unfinished, card("Scores", plot), board), refresh };
}

const hasScore = (trial) => trial.score !== null;
const isUnfinished = (trial) => UNFINISHED.includes(trial.state);

/** Every running trial, and the first of those that wait. They have no score to be ranked by. */
function unfinishedCard(job, trials) {
  const [running, queued] = UNFINISHED.map((state) => trials.filter((it) => it.state === state));
  if (!running.length && !queued.length) return null;
  const columns = [
    { title: "Trial", cell: trialCell },
    { title: "State", cell: stateCell },
    ...parameterColumns(trials, job),
  ];
  const rows = [...running, ...queued.slice(0, QUEUED_SHOWN)];
  const counts = muted(`${running.length} running, ${queued.length} queued`);
  return card(
    "Trials in progress",
    table("Trials in progress", columns, rows, (it) => it.number),
    counts,
  );
}

function scoreSeries(scored, job) {
  const better = job.goal.direction === "maximize" ? Math.max : Math.min;
  const x = scored.map((trial) => trial.number);
  const y = scored.map((trial) => trial.score);
  const best = [];
  for (const trial of scored) {
    const before = best.at(-1) ?? null;
    best.push(wasPassedOver(job, trial) ? before : better(trial.score, before ?? trial.score));
  }
  const defaults = scored.find((trial) => scoresDefaults(job, trial));
  return [
    { name: "score", shape: "dots", x, y },
    { name: "best so far", shape: "steps", x, y: best, summary: format.score(best.at(-1)) },
    defaults && {
      name: "XGBoost's defaults",
      shape: "line",
      x,
      y: x.map(() => defaults.score),
      summary: format.score(defaults.score),
    },
  ].filter(Boolean);
}

function leaderboard(trials, job, limit) {
  const { goal } = job;
  const sign = goal.direction === "maximize" ? -1 : 1;
  const ranked = trials.filter(hasScore).sort((a, b) => sign * (a.score - b.score));
  const rows = [...ranked, ...trials.filter((trial) => !hasScore(trial))].slice(0, limit);
  const rivals = ranked.filter((trial) => !wasPassedOver(job, trial));
  const columns = [
    { title: "Place", cell: (trial) => rivals.indexOf(trial) + 1 || format.NONE },
    { title: "Trial", cell: trialCell },
    { title: "State", cell: stateCell },
    { title: goal.metric, numeric: true, cell: scoreCell },
    ...parameterColumns(trials, job),
    { title: "Rounds", numeric: true, cell: (trial) => format.count(trial.rounds) },
    { title: "Ran for", numeric: true, cell: (trial) => format.duration(trial.seconds || null) },
  ];
  return table("Leaderboard", columns, rows, (trial) => trial.number);
}

/** A column for each parameter, or one for all if a preset gives its trials different ones. */
function parameterColumns(trials, job) {
  if (job.spec.preset) return [{ title: "Parameters", cell: parameterList }];
  return Object.keys(trials[0].params).map((name) => ({
    title: name,
    numeric: true,
    cell: (trial) => format.parameter(trial.params[name]),
  }));
}

function trialCell({ number, job_ids }) {
  const name = `Trial ${number}`;
  if (job_ids.length === 1) return jobLink(job_ids[0], name);
  const folds = job_ids.map((id, index) => jobLink(id, `fold ${index + 1}`));
  return [name, h("div", { class: "details" }, folds)];
}

function stateCell({ state, error, pruned_round }) {
  const details = pruned_round ? `judged at round ${format.count(pruned_round)}` : error?.message;
  return [badge(state), details && h("div", { class: "details" }, details)];
}

function scoreCell({ score, spread }) {
  return [h("b", {}, format.score(score)), spread !== null && muted(` ± ${spread.toPrecision(2)}`)];
}
