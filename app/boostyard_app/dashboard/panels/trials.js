// A sweep's score plot and leaderboard.

import { getAll, jobPath } from "../api.js";
import { Chart } from "../chart.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, hasEnded, jobLink, muted, table } from "../widgets.js";

const SHOWN_AT_FIRST = 20;

export function trialsPanel(pageSignal) {
  const plot = h("div", { class: "charts" }, empty("No trial has a score."));
  const board = h("div");
  let chart;
  let showsAll = false;

  function drawBoard(job, trials) {
    const onclick = () => {
      showsAll = !showsAll;
      drawBoard(job, trials);
    };
    const more = showsAll ? `Show the top ${SHOWN_AT_FIRST}` : `Show all ${trials.length}`;
    const toggle = trials.length > SHOWN_AT_FIRST && h("button", { type: "button", onclick }, more);
    const body = trials.length
      ? leaderboard(trials, job.goal, showsAll ? trials.length : SHOWN_AT_FIRST)
      : empty(hasEnded(job) ? "No trial was started." : "No trial has started yet.");
    update(board, card("Leaderboard", body, toggle));
  }

  async function refresh(job, signal) {
    // A sweep has neither a goal nor trials until it is prepared.
    const trials = job.goal ? await getAll(`${jobPath(job.id)}/trials`, signal) : [];
    drawBoard(job, trials);
    const scored = trials.filter(hasScore);
    if (!scored.length) return;
    if (!chart) {
      const better = job.goal.direction === "maximize" ? "higher" : "lower";
      chart = new Chart(`${job.goal.metric}, ${better} is better`, "trial", pageSignal);
      plot.replaceChildren(chart.element);
    }
    await chart.draw(scoreSeries(scored, job.goal));
  }

  return { element: h("div", { class: "page" }, card("Scores", plot), board), refresh };
}

const hasScore = (trial) => trial.score !== null;

function scoreSeries(scored, goal) {
  const better = goal.direction === "maximize" ? Math.max : Math.min;
  const x = scored.map((trial) => trial.number);
  const y = scored.map((trial) => trial.score);
  const best = [];
  for (const score of y) best.push(better(score, best.at(-1) ?? score));
  return [
    { name: "score", shape: "dots", x, y },
    { name: "best so far", shape: "steps", x, y: best, summary: format.score(best.at(-1)) },
  ];
}

function leaderboard(trials, goal, limit) {
  const sign = goal.direction === "maximize" ? -1 : 1;
  const ranked = trials.filter(hasScore).sort((a, b) => sign * (a.score - b.score));
  const rows = [...ranked, ...trials.filter((trial) => !hasScore(trial))].slice(0, limit);
  const parameters = Object.keys(trials[0].params).map((name) => ({
    title: name,
    numeric: true,
    cell: (trial) => format.parameter(trial.params[name]),
  }));
  const columns = [
    { title: "Place", cell: (trial) => ranked.indexOf(trial) + 1 || format.NONE },
    { title: "Trial", cell: trialCell },
    { title: "State", cell: stateCell },
    { title: goal.metric, numeric: true, cell: scoreCell },
    ...parameters,
    { title: "Rounds", numeric: true, cell: (trial) => format.count(trial.rounds) },
    { title: "Ran for", numeric: true, cell: (trial) => format.duration(trial.seconds || null) },
  ];
  return table("Leaderboard", columns, rows, (trial) => trial.number);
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
