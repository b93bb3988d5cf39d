// Learning curves: a chart for each metric, with a line for each evaluation set.

import { get, jobPath } from "../api/calls.js";
import { Chart } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, empty, hasEnded } from "../widgets.js";

export function curvesPanel(pageSignal) {
  const placeholder = empty();
  const grid = h("div", { class: "charts" });
  const charts = new Map();
  let curves = new Curves(null);

  /** Fetch the scores of the rounds since the last refresh, and add them to `curves`. */
  async function fetchNewRounds(job, signal) {
    const path = `${jobPath(job.id)}/metrics`;
    let response = await get(path, { after: curves.lastRound }, signal);
    if (response.attempt !== curves.attempt) {
      // A new attempt retrains the rounds after its checkpoint, so fetch the whole history again.
      if (curves.lastRound > 0) response = await get(path, {}, signal);
      curves = new Curves(response.attempt);
    }
    curves.add(response);
  }

  function chartFor(metric) {
    if (!charts.has(metric)) {
      charts.set(metric, new Chart(metric, "round", pageSignal));
      grid.append(charts.get(metric).element);
    }
    return charts.get(metric);
  }

  async function refresh(job, signal) {
    await fetchNewRounds(job, signal);
    grid.hidden = curves.byMetric.size === 0;
    placeholder.hidden = !grid.hidden;
    placeholder.textContent = hasEnded(job) ? "No round was scored." : "No round is scored yet.";
    const metrics = [...curves.byMetric.keys()];
    await Promise.all(metrics.map((metric) => chartFor(metric).draw(curves.seriesOf(metric, job))));
  }

  return { element: card("Learning curves", [placeholder, grid]), refresh };
}

/** The scores fetched so far, as of one attempt. `byMetric` maps metric, then set, to `{x, y}`. */
class Curves {
  lastRound = 0;
  byMetric = new Map();

  constructor(attempt) {
    this.attempt = attempt;
  }

  /**
   * Append a response from `/metrics`. Each line keeps its own list of rounds, because a plugin's
   * metric may be missing from a response.
   */
  add({ rounds, metrics }) {
    for (const [set, scores] of Object.entries(metrics)) {
      for (const [metric, values] of Object.entries(scores)) {
        if (!this.byMetric.has(metric)) this.byMetric.set(metric, new Map());
        const lines = this.byMetric.get(metric);
        const { x, y } = lines.get(set) ?? { x: [], y: [] };
        lines.set(set, { x: x.concat(rounds), y: y.concat(values) });
      }
    }
    this.lastRound = rounds.at(-1) ?? this.lastRound;
  }

  /** The legend gives the model's scores, and an early-stopped model ends at its best round. */
  seriesOf(metric, { result }) {
    return [...this.byMetric.get(metric)].map(([name, { x, y }]) => {
      const summary = format.score(y.at(x.indexOf(result?.best_round))); // -1 is the last round.
      return { name, x, y, shape: "line", summary };
    });
  }
}
