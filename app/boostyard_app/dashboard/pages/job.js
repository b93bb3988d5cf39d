// One job of any kind. Each panel is `{element, refresh(job, signal)}`.

import { get, jobPath } from "../api.js";
import { h } from "../dom.js";
import { kindOf } from "../kinds.js";
import { headingPanel } from "../panels/heading.js";
import { logsPanel } from "../panels/logs.js";
import { summaryPanel } from "../panels/summary.js";
import { poll } from "../poll.js";
import { hasEnded, setTitle } from "../widgets.js";

const POLL_MS = 1000;

export function jobPage(id, left) {
  setTitle(id);
  const page = h("div", { class: "page" });
  const refreshNow = poll(refresh, left, POLL_MS);
  let panels;

  async function refresh(signal) {
    // The job is read first: once it has ended, what the panels then read is complete.
    const job = await get(jobPath(id), {}, signal);
    setTitle(job.name || job.id);
    panels ??= layOut(job);
    await Promise.all(panels.map((panel) => panel.refresh(job, signal)));
    return !hasEnded(job);
  }

  function layOut(job) {
    const rows = [
      [headingPanel(refreshNow, left)],
      [summaryPanel()],
      ...kindOf(job).panels(left),
      [logsPanel(job.id, refreshNow)],
    ];
    const elementsOf = (row) => row.map((panel) => panel.element);
    page.append(...rows.map((row) => h("div", { class: "row" }, elementsOf(row))), specOf(job));
    return rows.flat();
  }

  return page;
}

function specOf(job) {
  return h(
    "details",
    { class: "card" },
    h("summary", {}, "Spec"),
    h("pre", {}, JSON.stringify(job.spec, null, 2)),
  );
}
