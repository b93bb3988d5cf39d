// The page that compares train jobs and sweeps: their scores, their curves, and the settings in
// which they differ.

import { get, jobPath } from "../api/calls.js";
import { Chart } from "../chart.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { kindOf } from "../kinds.js";
import { poll } from "../poll.js";
import { badge, card, empty, hasEnded, jobLink, muted, setTitle, table } from "../widgets.js";

export const MAX_COMPARED = 12;
const POLL_MS = 2000;
const NOT_SETTINGS = ["name", "labels", "metadata"];
// The settings that decide which rows are scored, and how.
const SCORED_ROWS = /^(data\.(?!features|exclude|categorical)|folds|fold_by|preset|seed|window)/;

export function comparePage({ params, signal: pageSignal }) {
  setTitle("Compare jobs");
  const ids = [...new Set(params.getAll("job"))];
  const page = h("div", { class: "page" }, h("h1", {}, "Compare jobs"));
  if (ids.length < 2 || ids.length > MAX_COMPARED) {
    const advice = empty(
      `Choose 2 to ${MAX_COMPARED} in the `,
      h("a", { href: "#/jobs" }, "list of jobs"),
      ".",
    );
    page.append(h("div", { class: "card" }, advice));
    return page;
  }

  const [scores, settings] = [h("div", { class: "page" }), h("div")];
  const grid = h("div", { class: "charts" });
  const noCurves = empty("No round has been scored.");
  const charts = new Map();
  const finished = new Map();

  async function entryOf(id, signal) {
    const entry = finished.get(id) ?? (await fetchEntry(id, signal));
    if (hasEnded(entry.job)) finished.set(id, entry);
    return entry;
  }

  async function refresh(signal) {
    const entries = titled(await Promise.all(ids.map((id) => entryOf(id, signal))));
    const differing = differingSettings(entries);
    const caution = differing.some((name) => SCORED_ROWS.test(name)) && otherRowsNotice();
    update(scores, caution, card("Scores", scoresTable(entries)));
    update(settings, card("Settings that differ", settingsTable(entries, differing)));

    const lines = linesOf(entries, (entry) => entry.curves.metrics);
    noCurves.hidden = lines.length > 0;
    const draw = (line) => {
      if (!charts.has(line.title)) {
        charts.set(line.title, new Chart(line.title, "round", pageSignal));
        grid.append(charts.get(line.title).element);
      }
      return charts.get(line.title).draw(seriesOf(entries, line));
    };
    await Promise.all(lines.map(draw));
    return finished.size < ids.length;
  }

  page.append(scores, card("Learning curves", [noCurves, grid]), settings);
  poll(refresh, pageSignal, POLL_MS);
  return page;
}

/** Fetch a job with its curves. A finished sweep is represented by its best trial. */
async function fetchEntry(id, signal) {
  const job = await get(jobPath(id), {}, signal);
  const best = job.result?.trials?.find((trial) => trial.number === job.result.best.number);
  const curves = kindOf(job).hasModel
    ? await get(`${jobPath(best?.job_ids[0] ?? id)}/metrics`, {}, signal)
    : { rounds: [], metrics: {} };
  const ofSweep = best && { [job.spec.eval_set]: { [job.goal.metric]: best.score } };
  const scores = ofSweep ?? (job.kind === "train" && job.result?.metrics) ?? {};
  return { job, best, curves, scores, settings: settingsOf(job, best) };
}

/** Give each entry a title that no other has, because a chart tells its lines apart by name. */
function titled(entries) {
  const isShared = (name) => entries.filter(({ job }) => job.name === name).length > 1;
  const titleOf = ({ id, name }) => (name && isShared(name) ? `${name} (${id})` : name || id);
  return entries.map((entry) => ({ ...entry, title: titleOf(entry.job) }));
}

/** Return a job's settings by their dotted names. A sweep's include those of its best trial. */
function settingsOf({ spec }, best) {
  const { train, ...own } = spec;
  const merged = { ...train, ...own };
  merged.params = { ...merged.params, ...best?.params };
  const isSection = (value) => value && typeof value === "object" && !Array.isArray(value);
  const flatten = ([name, value]) =>
    isSection(value)
      ? Object.entries(value).flatMap(([key, inner]) => flatten([`${name}.${key}`, inner]))
      : [[name, value]];
  const sections = Object.entries(merged).filter(([name]) => !NOT_SETTINGS.includes(name));
  return new Map(sections.flatMap(flatten).filter(([, value]) => value !== null));
}

function differingSettings(entries) {
  const names = new Set(entries.flatMap(({ settings }) => [...settings.keys()]));
  const differs = (name) =>
    new Set(entries.map(({ settings }) => JSON.stringify(settings.get(name)))).size > 1;
  const isParameter = (name) => name.startsWith("params.");
  return [...names]
    .filter(differs)
    .sort((a, b) => isParameter(b) - isParameter(a) || a.localeCompare(b));
}

/** Return each pair of a set and a metric that some entry has, with the training set's last. */
function linesOf(entries, bySetOf) {
  const lines = new Map();
  for (const [set, byMetric] of entries.flatMap((entry) => Object.entries(bySetOf(entry)))) {
    for (const metric of Object.keys(byMetric)) {
      const title = `${metric} on ${set}`;
      lines.set(title, { title, set, metric });
    }
  }
  return [...lines.values()].sort((a, b) => (a.set === "train") - (b.set === "train"));
}

// A user names the sets, so a name such as "constructor" must not find an inherited property.
const valueIn = (bySet, { set, metric }) =>
  Object.hasOwn(bySet, set) ? bySet[set][metric] : undefined;

function seriesOf(entries, line) {
  return entries
    .map(({ title, curves }, colour) => {
      return {
        name: title,
        colour,
        shape: "line",
        x: curves.rounds,
        y: valueIn(curves.metrics, line),
      };
    })
    .filter((series) => series.y);
}

function scoresTable(entries) {
  const nameCell = ({ job, best, title }) => [
    h("div", { class: "name" }, jobLink(job.id, title)),
    best &&
      h(
        "div",
        { class: "details" },
        `Its best trial, number ${best.number}`,
        best.job_ids.length > 1 && ". The curves are of the first fold.",
      ),
  ];
  const rounds = ({ job, best }) => format.count(best?.rounds ?? job.result?.rounds);
  const columns = [
    { title: "Job", cell: nameCell },
    { title: "State", cell: ({ job }) => badge(job.state) },
    ...linesOf(entries, (entry) => entry.scores).map((line) => ({
      title: line.title,
      numeric: true,
      cell: ({ scores }) => format.score(valueIn(scores, line)),
    })),
    { title: "Rounds", numeric: true, cell: rounds },
    {
      title: "Ran for",
      numeric: true,
      cell: ({ job }) => format.elapsed(job.started_at, job.finished_at),
    },
  ];
  return table("Scores", columns, entries, ({ job }) => job.id);
}

function settingsTable(entries, names) {
  if (!names.length) return empty("These jobs have the same settings.");
  // A value is not rounded, or two that differ could look the same.
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const columns = [
    { title: "Setting", cell: (name) => h("code", {}, name) },
    ...entries.map(({ title, settings }) => ({
      title,
      cell: (name) => (settings.has(name) ? text(settings.get(name)) : muted("not set")),
    })),
  ];
  return table("Settings that differ", columns, names, (name) => name);
}

function otherRowsNotice() {
  const text =
    "These jobs read or split their data differently, so their scores may come from different " +
    "rows. To compare two models on the same rows, evaluate one with compare_to.";
  return h("p", { class: "notice warn" }, h("span", {}, text));
}
