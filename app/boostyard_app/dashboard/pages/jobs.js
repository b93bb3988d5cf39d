// The page that lists jobs.

import { queryString } from "../api/requests.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { kindOf } from "../kinds.js";
import { liveList } from "../lists.js";
import { recall, remember } from "../place.js";
import { hasRole } from "../session.js";
import * as widgets from "../widgets.js";
import { MAX_COMPARED } from "./compare.js";
import { apiQuery, jobFilters } from "./job-filters.js";

export function jobsPage({ params, signal }) {
  widgets.setTitle("Jobs");
  const chosen = new Set(recall("chosen"));
  const comparing = h("div", { class: "selection" });
  const filters = jobFilters(params, signal, () => list.reset());

  const columns = [
    { title: "Job", cell: nameCell },
    { title: "Kind", cell: (job) => job.kind },
    { title: "State", cell: stateCell },
    { title: "Progress", cell: progressCell },
    { title: "Submitted", cell: (job) => widgets.time(job.created_at) },
    {
      title: "Ran for",
      numeric: true,
      cell: (job) => format.elapsed(job.started_at, job.finished_at),
    },
    { title: "Compare", numeric: true, cell: compareCell },
  ];
  const render = (jobs) =>
    jobs.length
      ? widgets.table("Jobs", columns, jobs, (job) => job.id)
      : nothingFound(filters.query());
  const list = liveList({ path: "jobs", query: () => apiQuery(filters.query()), render, signal });

  function nameCell(job) {
    return [
      h("div", { class: "name" }, widgets.jobLink(job.id, job.name || job.id)),
      h(
        "div",
        { class: "details" },
        job.name ? h("code", {}, job.id) : null,
        job.parent_id && widgets.jobLink(job.parent_id, "in a sweep"),
        widgets.labelChips(job.labels, filters.query()),
      ),
    ];
  }

  function compareCell(job) {
    if (!kindOf(job).hasModel) return null;
    const onclick = () => {
      if (!chosen.delete(job.id)) chosen.add(job.id);
      selectionChanged();
    };
    const label = `Compare ${job.name || job.id}`;
    return h("input", {
      type: "checkbox",
      checked: chosen.has(job.id),
      "aria-label": label,
      onclick,
    });
  }

  function selectionChanged() {
    remember("chosen", [...chosen]);
    drawSelection();
    list.redraw();
  }

  function drawSelection() {
    const clear = () => {
      chosen.clear();
      selectionChanged();
    };
    const href = `#/compare${queryString({ job: [...chosen] })}`;
    const next =
      chosen.size >= 2 && chosen.size <= MAX_COMPARED
        ? h("a", { class: "button primary", href }, `Compare ${chosen.size} jobs`)
        : h("span", {}, `Choose 2 to ${MAX_COMPARED} jobs to compare.`);
    update(
      comparing,
      chosen.size > 0 && [next, h("button", { type: "button", onclick: clear }, "Clear")],
    );
  }

  drawSelection();
  const parent = filters.query().parent_id;
  const scope = parent && h("p", { class: "muted" }, "Of the sweep ", widgets.jobLink(parent));
  const newJob = hasRole("member") && h("a", { class: "button primary", href: "#/new" }, "New job");
  return h(
    "div",
    { class: "page" },
    h("div", { class: "heading" }, h("div", {}, h("h1", {}, "Jobs"), scope), newJob),
    filters.element,
    comparing,
    h("div", { class: "card", "data-anchors": true }, list.element),
  );
}

function stateCell({ state, error, reason, warnings }) {
  const cause = error ?? reason;
  return [
    widgets.badge(state),
    h(
      "div",
      { class: "details" },
      cause && h("span", { title: cause.message }, format.words(cause.code)),
      warnings.length > 0 && h("span", {}, format.counted(warnings.length, "warning")),
    ),
  ];
}

function progressCell(job) {
  const { done, total, unit } = job.progress;
  const text = `${format.count(done)} / ${format.count(total)} ${unit}`;
  return [widgets.progressBar(job), h("div", { class: "details" }, text)];
}

function nothingFound(query) {
  if (queryString(query)) return widgets.empty("No job matches these filters.");
  if (!hasRole("member")) return widgets.empty("This project has no jobs yet.");
  return widgets.empty(
    "No jobs yet. ",
    h("a", { href: "#/new" }, "Train a model on a file"),
    ", or submit a job with ",
    h("code", {}, "boostyard train"),
    ".",
  );
}
