// The panels that show a job's history: its attempts and its events.

import { getAll, jobPath } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { badge, card, empty, muted, table } from "../widgets.js";

const ATTEMPT_COLUMNS = [
  { title: "Attempt", cell: (attempt) => attempt.number },
  { title: "Outcome", cell: (attempt) => badge(attempt.outcome ?? "running") },
  { title: "Ranks", cell: (attempt) => attempt.ranks.map(rankLine) },
  { title: "From round", numeric: true, cell: (attempt) => format.count(attempt.start_round) },
  {
    title: "Ran for",
    numeric: true,
    cell: (attempt) => format.elapsed(attempt.started_at, attempt.ended_at),
  },
];

export function attemptsPanel() {
  const body = h("div");
  function refresh({ attempts }) {
    const list = attempts.length
      ? table("Attempts", ATTEMPT_COLUMNS, attempts, (attempt) => attempt.number)
      : empty("It has not been placed on a worker.");
    update(body, list);
  }
  return { element: card("Attempts", body), refresh };
}

export function eventsPanel() {
  const list = h("ol", { class: "events" });
  async function refresh(job, signal) {
    const events = await getAll(`${jobPath(job.id)}/events`, signal);
    update(list, events.map(eventLine));
  }
  return { element: card("Events", list), refresh };
}

function rankLine({ rank, worker, device, rows }) {
  const details = [device, rows !== null && format.counted(rows, "row")].filter(Boolean);
  return h("div", {}, `${rank} on ${worker}`, muted(details.map((detail) => ` · ${detail}`)));
}

function eventLine({ at, code, message }) {
  return h(
    "li",
    {},
    h("time", { class: "muted", datetime: at, title: at }, format.clock(at)),
    h("div", {}, h("b", {}, format.words(code)), h("div", { class: "muted" }, message)),
  );
}
