// The page that lists the worker pools, and how many workers each has and needs.

import { getAll } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { empty, setTitle, table } from "../widgets.js";

const POLL_MS = 2000;
const number = (title, field) => ({
  title,
  numeric: true,
  cell: (pool) => format.count(pool[field]),
});
const COLUMNS = [
  { title: "Pool", cell: nameCell },
  { title: "Each worker", cell: sizeCell },
  number("Workers", "workers"),
  number("Busy", "busy_workers"),
  number("Desired", "desired_workers"),
  { title: "Limits", numeric: true, cell: limitsCell },
];

export function poolsPage({ signal: pageSignal }) {
  setTitle("Pools");
  const body = h("div", { class: "card" }, empty("Loading…"));

  async function refresh(signal) {
    const pools = await getAll("pools", signal);
    const list = pools.length
      ? table("Pools", COLUMNS, pools, (pool) => pool.name)
      : empty("No pool is declared, and no worker has joined one.");
    update(body, list);
    return true;
  }

  poll(refresh, pageSignal, POLL_MS);
  const meaning =
    "A pool is a group of like workers. Desired is how many it needs for the jobs that run and " +
    "wait, which is the number that an autoscaler follows.";
  const heading = h("div", {}, h("h1", {}, "Pools"), h("p", { class: "muted" }, meaning));
  return h("div", { class: "page" }, heading, body);
}

function nameCell({ name, declared }) {
  const origin = declared ? "Declared in BOOSTYARD_POOLS" : "Known from its workers";
  return [h("div", { class: "name" }, name), h("div", { class: "details" }, origin)];
}

function sizeCell({ cpus, gpus, memory_bytes: memory, gpu_memory_bytes: gpuMemory }) {
  const ofGpus =
    gpus > 0 && format.counted(gpus, "GPU") + (gpuMemory ? ` of ${format.bytes(gpuMemory)}` : "");
  return [format.counted(cpus, "CPU"), format.bytes(memory), ofGpus].filter(Boolean).join(" · ");
}

function limitsCell({ min_workers: least, max_workers: most }) {
  return most === null ? `${least} or more` : `${least} to ${most}`;
}
