// The page that lists jobs. Its filters are kept in the URL, so a filtered list can be bookmarked.

import { get, queryString } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { KINDS } from "../kinds.js";
import { poll } from "../poll.js";
import * as widgets from "../widgets.js";

const POLL_MS = 2000;
const PAGE_SIZE = 50;
const STATES = ["preparing", "queued", "running", "succeeded", "failed", "cancelled"];

const COLUMNS = [
  { title: "Job", cell: nameCell },
  { title: "Kind", cell: (job) => job.kind },
  { title: "Project", cell: (job) => job.project },
  { title: "State", cell: stateCell },
  { title: "Progress", cell: progressCell },
  { title: "Submitted", cell: (job) => widgets.time(job.created_at) },
  { title: "Ran for", numeric: true, cell: (job) => format.elapsed(job.started_at, job.finished_at) },
];

export function jobsPage(urlParams, pageSignal) {
  widgets.setTitle("Jobs");
  let filters = filtersIn(urlParams);
  let cursor = urlParams.get("cursor");
  const results = h("div");
  const form = filterForm(filters);

  async function refresh(signal) {
    const page = await get("jobs", { ...filters, cursor, limit: PAGE_SIZE }, signal);
    const list = page.items.length
      ? widgets.table("Jobs", COLUMNS, page.items, (job) => job.id)
      : nothingFound(filters, cursor);
    update(results, h("div", { class: "card" }, list), pager(filters, cursor, page.next_cursor));
    return true;
  }

  const refreshNow = poll(refresh, pageSignal, POLL_MS);
  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    if (!form.reportValidity()) return;
    filters = filtersIn(new FormData(form));
    cursor = null;
    history.replaceState(null, "", `#/jobs${queryString(filters)}`);
    refreshNow();
  };

  const parent = filters.parent_id;
  const scope = parent && h("p", { class: "muted" }, "Of the sweep ", widgets.jobLink(parent));
  return h("div", { class: "page" }, h("div", {}, h("h1", {}, "Jobs"), scope), form, results);
}

/** Read the filters from `fields`, which is the form's FormData or the URL's URLSearchParams. */
function filtersIn(fields) {
  return {
    state: fields.getAll("state"),
    kind: fields.get("kind"),
    label: fields.get("label"),
    parent_id: fields.get("parent_id"),
    top_level: fields.get("top_level"),
  };
}

function filterForm(filters) {
  const checkbox = (name, value, checked) => h("input", { type: "checkbox", name, value, checked });
  const states = STATES.map((state) =>
    h("label", { class: "toggle" }, checkbox("state", state, filters.state.includes(state)), state),
  );
  const kinds = Object.keys(KINDS).map((kind) =>
    h("option", { selected: kind === filters.kind }, kind),
  );
  const label = h("input", {
    type: "search",
    name: "label",
    value: filters.label,
    placeholder: "key:value",
    pattern: "[^:]+:.*",
    title: "Write a label as key:value.",
  });
  const scope = filters.parent_id
    ? h("input", { type: "hidden", name: "parent_id", value: filters.parent_id })
    : h(
        "label",
        { class: "check" },
        checkbox("top_level", "true", filters.top_level === "true"),
        "Hide sweeps' jobs",
      );
  return h(
    "form",
    { class: "filters", "aria-label": "Filters" },
    h("fieldset", {}, h("legend", {}, "State"), states),
    h(
      "label",
      { class: "field" },
      "Kind",
      h("select", { name: "kind" }, h("option", { value: "" }, "any"), kinds),
    ),
    h("label", { class: "field" }, "Label", label),
    scope,
  );
}

function nameCell(job) {
  return [
    h("div", { class: "name" }, widgets.jobLink(job.id, job.name || job.id)),
    h(
      "div",
      { class: "details" },
      job.name ? h("code", {}, job.id) : null,
      job.parent_id && widgets.jobLink(job.parent_id, "in a sweep"),
      widgets.labelChips(job.labels),
    ),
  ];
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

function nothingFound(filters, cursor) {
  if (queryString({ ...filters, cursor })) return widgets.empty("No job matches these filters.");
  return widgets.empty(
    "No jobs yet. Submit one with ",
    h("code", {}, "boostyard train"),
    ", or through the ",
    h("a", { href: "docs" }, "API"),
    ".",
  );
}

function pager(filters, cursor, nextCursor) {
  const link = (text, to) => {
    const href = `#/jobs${queryString({ ...filters, cursor: to })}`;
    return h("a", { class: "button", href, "data-key": text }, text);
  };
  const links = [cursor && link("Newest", null), nextCursor && link("Older", nextCursor)];
  return links.some(Boolean) && h("nav", { class: "pager", "aria-label": "Pages" }, links);
}
