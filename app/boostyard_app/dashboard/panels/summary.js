// The summary panel: a job's main figures, and its error, reason for waiting, and warnings.

import { h, update } from "../dom.js";
import * as format from "../format.js";
import { kindOf } from "../kinds.js";
import { muted, notice, progressBar, tile } from "../widgets.js";

export function summaryPanel() {
  const element = h("div", { class: "page" });
  function refresh(job) {
    const outcome = job.result && kindOf(job).resultTiles(job);
    const tiles = [progress(job), ranFor(job), outcome, resources(job), usage(job)];
    update(element, h("dl", { class: "tiles" }, tiles), notices(job));
  }
  return { element, refresh };
}

function notices({ error, reason, warnings }) {
  const all = [
    error && notice("bad", error, "li"),
    reason && notice("active", reason, "li"),
    ...warnings.map((warning) => notice("warn", warning, "li")),
  ];
  return all.some(Boolean) && h("ul", { class: "notices", "aria-label": "Notices" }, all);
}

function progress(job) {
  const { done, total, unit } = job.progress;
  const figure = [format.count(done), muted(` / ${format.count(total)} ${unit}`)];
  return tile("Progress", figure, progressBar(job));
}

function ranFor({ started_at, finished_at, progress, result }) {
  if (finished_at && !started_at) return null;
  const note =
    progress.eta_seconds === null
      ? result?.stop_reason && format.words(result.stop_reason)
      : `about ${format.duration(progress.eta_seconds)} left`;
  return tile("Ran for", format.elapsed(started_at, finished_at), note);
}

function resources({ resources: allocated }) {
  if (!allocated.ranks) return null;
  const perRank = [
    format.counted(allocated.cpus_per_rank, "CPU"),
    allocated.gpus_per_rank &&
      format.counted(allocated.gpu_share ?? allocated.gpus_per_rank, "GPU"),
    allocated.memory_per_rank && format.bytes(allocated.memory_per_rank),
  ];
  const note = `${perRank.filter(Boolean).join(" · ")} each`;
  const memory = allocated.external_memory ? ", external memory" : "";
  return tile("Resources", format.counted(allocated.ranks, "rank"), note + memory);
}

function usage({ usage: used, started_at }) {
  if (!used || !started_at) return null;
  const gpuTime = used.gpu_seconds > 0 && `and ${format.duration(used.gpu_seconds)} of GPU time`;
  return tile("CPU time", format.duration(used.cpu_seconds), gpuTime);
}
