// Small UI components that several pages share.

import { queryString } from "./api/requests.js";
import { h } from "./dom.js";
import * as format from "./format.js";

// The CSS class that colours each state of a job, attempt, trial, worker, webhook or delivery.
const TONES = {
  running: "active",
  succeeded: "good",
  alive: "good",
  enabled: "good",
  failed: "bad",
  lost: "bad",
  preparing: "warn",
  queued: "warn",
  pending: "warn",
  draining: "warn",
  cancelled: "quiet",
  pruned: "quiet",
  stopped: "quiet",
};

export const hasEnded = (job) => ["succeeded", "failed", "cancelled"].includes(job.state);
export const jobLink = (id, text = id) => h("a", { href: `#/jobs/${id}` }, text);
export const muted = (...children) => h("span", { class: "muted" }, children);
export const empty = (...children) => h("p", { class: "empty" }, children);
export const time = (at) => h("time", { datetime: at, title: at }, format.dateTime(at));

export function setTitle(title) {
  document.title = `${title} · Boostyard`;
}

/** A coloured label for a state. A state not in `TONES` is the error code that ended an attempt. */
export function badge(state) {
  return h("span", { class: `badge ${TONES[state] ?? "bad"}` }, format.words(state));
}

export function bar(value, max, label, tone = "") {
  return h("progress", { class: tone, value, max: max || 1, "aria-label": label });
}

export function progressBar({ state, progress }) {
  return bar(progress.done, progress.total, `Progress in ${progress.unit}`, TONES[state]);
}

/** A link for each label, to the list of the jobs that have it and also match `filters`. */
export function labelChips(labels, filters = {}) {
  return Object.entries(labels).map(([key, value]) => {
    const label = `${key}:${value}`;
    const query = { ...filters, label: [...new Set([...(filters.label ?? []), label])] };
    return h("a", { class: "chip", href: `#/jobs${queryString(query)}` }, label);
  });
}

/** An error, a warning, or the reason why a job waits. */
export function notice(tone, { code, message }, tag = "p") {
  return h(tag, { class: `notice ${tone}` }, h("code", {}, code), h("span", {}, message));
}

/** A list of `[name, content]` pairs. A pair with no content is left out. */
export function facts(pairs) {
  const fact = ([name, content]) =>
    h("div", {}, h("dt", { class: "muted" }, name), h("dd", {}, content));
  return h("dl", { class: "facts" }, pairs.filter(([, content]) => content).map(fact));
}

/** Content that stays hidden until the user opens its `title`. */
export const folded = (title, content) =>
  h("details", { class: "inline" }, h("summary", {}, title), content);

export function card(title, body, aside) {
  return h(
    "section",
    { class: "card", "aria-label": title, "data-key": title },
    h("header", {}, h("h2", {}, title), aside),
    body,
  );
}

/**
 * A table with a row for each item. Each column is `{title, cell(item), numeric}`, and
 * `keyOf(item)` identifies an item's row across updates. On a phone each row becomes a block, whose
 * cells show their `data-title`.
 */
export function table(name, columns, items, keyOf) {
  const align = (column) => (column.numeric ? "numeric" : null);
  const heading = (column) => h("th", { scope: "col", class: align(column) }, column.title);
  const cell = (column, item) =>
    h("td", { class: align(column), "data-title": column.title }, column.cell(item));
  const row = (item) =>
    h(
      "tr",
      { "data-key": keyOf(item) },
      columns.map((column) => cell(column, item)),
    );
  return h(
    "div",
    { class: "scroller" },
    h(
      "table",
      { "aria-label": name },
      h("thead", {}, h("tr", {}, columns.map(heading))),
      h("tbody", {}, items.map(row)),
    ),
  );
}

/** A named value in large type, with an optional note. It belongs in a `<dl class="tiles">`. */
export function tile(name, value, note) {
  return h(
    "div",
    { "data-key": name },
    h("dt", {}, name),
    h("dd", { class: "figure" }, value),
    note && h("dd", { class: "muted" }, note),
  );
}
