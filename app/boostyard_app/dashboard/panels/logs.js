// The log panel: the output of a job's processes, which can be filtered by rank.

import { follow, jobPath } from "../api/calls.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, muted } from "../widgets.js";

const MAX_LINES = 5000;
const NEAR_END_PIXELS = 24;

export function logsPanel(jobId, refreshPage) {
  const path = `${jobPath(jobId)}/logs`;
  const lines = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Log lines" });
  const note = muted();
  const ranks = h("select", { "aria-label": "Rank" }, h("option", { value: "" }, "All ranks"));
  let fetchNewLines = follow(path);

  ranks.onchange = () => {
    fetchNewLines = follow(path, { rank: ranks.value });
    lines.replaceChildren();
    note.textContent = "";
    refreshPage();
  };

  /** Add an option to the rank filter for each rank of the job's largest attempt. */
  function addRankOptions({ attempts }) {
    const rankCount = Math.max(0, ...attempts.map((attempt) => attempt.ranks.length));
    for (let rank = ranks.length - 1; rank < rankCount; rank++) {
      ranks.append(h("option", { value: rank }, `Rank ${rank}`));
    }
    ranks.hidden = rankCount < 2;
  }

  async function refresh(job, signal) {
    addRankOptions(job);
    const newLines = await fetchNewLines(signal);
    if (!newLines.length) return;
    const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_END_PIXELS;
    if (lines.childElementCount + newLines.length > MAX_LINES) {
      note.textContent = `The last ${format.count(MAX_LINES)} lines`;
    }
    lines.append(...newLines.slice(-MAX_LINES).map(logLine));
    while (lines.childElementCount > MAX_LINES) lines.firstChild.remove();
    if (isAtEnd) lines.scrollTop = lines.scrollHeight;
  }

  return { element: card("Logs", lines, [note, ranks]), refresh };
}

function logLine({ at, attempt, rank, message }) {
  const source = rank === null ? "preparing" : `attempt ${attempt} rank ${rank}`;
  return h("div", {}, muted(format.clock(at)), muted(source), h("span", {}, message));
}
