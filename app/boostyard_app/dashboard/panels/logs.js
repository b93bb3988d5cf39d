// What a job's processes printed.

import { follow, jobPath } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, muted } from "../widgets.js";

const MOST_LINES = 5000;
const NEAR_END_PIXELS = 24;

export function logsPanel(jobId, refreshPage) {
  const path = `${jobPath(jobId)}/logs`;
  const lines = h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Log lines" });
  const note = muted();
  const ranks = h("select", { "aria-label": "Rank" }, h("option", { value: "" }, "All ranks"));
  let fetchNews = follow(path);

  ranks.onchange = () => {
    fetchNews = follow(path, { rank: ranks.value });
    lines.replaceChildren();
    note.textContent = "";
    refreshPage();
  };

  function offerRanks({ attempts }) {
    const most = Math.max(0, ...attempts.map((attempt) => attempt.ranks.length));
    for (let rank = ranks.length - 1; rank < most; rank++) {
      ranks.append(h("option", { value: rank }, `Rank ${rank}`));
    }
    ranks.hidden = most < 2;
  }

  async function refresh(job, signal) {
    offerRanks(job);
    const news = await fetchNews(signal);
    if (!news.length) return;
    const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_END_PIXELS;
    if (lines.childElementCount + news.length > MOST_LINES) {
      note.textContent = `The last ${format.count(MOST_LINES)} lines`;
    }
    lines.append(...news.slice(-MOST_LINES).map(logLine));
    while (lines.childElementCount > MOST_LINES) lines.firstChild.remove();
    if (isAtEnd) lines.scrollTop = lines.scrollHeight;
  }

  return { element: card("Logs", lines, [note, ranks]), refresh };
}

function logLine({ at, attempt, rank, message }) {
  const source = rank === null ? "preparing" : `attempt ${attempt} rank ${rank}`;
  return h("div", {}, muted(format.clock(at)), muted(source), h("span", {}, message));
}
