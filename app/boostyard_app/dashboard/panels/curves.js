// Learning curves: a chart for each metric, with a line for each set.

import { get, jobPath } from "../api.js";
import { Chart } from "../chart.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, empty, hasEnded } from "../widgets.js";

export function curvesPanel(left) {
  const placeholder = empty();
  const grid = h("div", { class: "charts" });
  const charts = new Map();
  let curves = new Curves(null);

  async function catchUp(job, signal) {
    const path = `${jobPath(job.id)}/metrics`;
    let news = await get(path, { after: curves.lastRound }, signal);
    if (news.attempt !== curves.attempt) {
      // A restart replaces the rounds after its checkpoint.
      if (curves.lastRound > 0) news = await get(path, {}, signal);
      curves = new Curves(news.attempt);
    }
    curves.add(news);
  }

  function chartFor(metric) {
    if (!charts.has(metric)) {
      charts.set(metric, new Chart(metric, "round", left));
      grid.append(charts.get(metric).element);
    }
    return charts.get(metric);
  }

  async function refresh(job, signal) {
    await catchUp(job, signal);
    grid.hidden = curves.byMetric.size === 0;
    placeholder.hidden = !grid.hidden;
    placeholder.textContent = hasEnded(job) ? "No round was scored." : "No round is scored yet.";
    const metrics = [...curves.byMetric.keys()];
    await Promise.all(metrics.map((metric) => chartFor(metric).draw(curves.seriesOf(metric))));
  }

  return { element: card("Learning curves", [placeholder, grid]), refresh };
}

class Curves {
  lastRound = 0;
  byMetric = new Map();

  constructor(attempt) {
    this.attempt = attempt;
  }

  /** Each line has its own rounds, since a plugin's metric may be missing from an answer. */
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

  seriesOf(metric) {
    return [...this.byMetric.get(metric)].map(([name, { x, y }]) => {
      return { name, x, y, shape: "line", summary: format.score(y.at(-1)) };
    });
  }
}
