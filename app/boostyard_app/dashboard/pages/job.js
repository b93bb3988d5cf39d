// The page for one job of any kind. It is made of panels, each `{element, refresh(job, signal)}`.
// A panel's `refresh` returns true if it needs polling even though the job has ended.

import { get, jobPath } from "../api/calls.js";
import { h } from "../dom.js";
import { kindOf } from "../kinds.js";
import { headingPanel } from "../panels/heading.js";
import { logsPanel } from "../panels/logs.js";
import { summaryPanel } from "../panels/summary.js";
import { poll } from "../poll.js";
import { hasEnded, setTitle } from "../widgets.js";

const POLL_MS = 1000;

export function jobPage({ id, signal: pageSignal }) {
  setTitle(id);
  const page = h("div", { class: "page" });
  const refreshNow = poll(refresh, pageSignal, POLL_MS);
  let panels;

  async function refresh(signal) {
    // Fetch the job before the panels fetch their data. If the job has ended, that data is then
    // complete, so it is safe to stop polling.
    const job = await get(jobPath(id), {}, signal);
    setTitle(job.name || job.id);
    panels ??= layOut(job);
    const needMore = await Promise.all(panels.map((panel) => panel.refresh(job, signal)));
    return !hasEnded(job) || needMore.includes(true);
  }

  function layOut(job) {
    const rows = [
      [headingPanel(refreshNow, pageSignal)],
      [summaryPanel()],
      ...kindOf(job).panels(pageSignal, refreshNow),
      [logsPanel(job.id, refreshNow)],
    ];
    const elementsOf = (row) => row.map((panel) => panel.element);
    page.append(...rows.map((row) => h("div", { class: "row" }, elementsOf(row))), specCard(job));
    return rows.flat();
  }

  return page;
}

function specCard(job) {
  return h(
    "details",
    { class: "card" },
    h("summary", {}, "Spec"),
    h("pre", {}, JSON.stringify(job.spec, null, 2)),
  );
}
