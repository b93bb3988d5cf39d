// The page that lists workers, and how much of each worker's resources is reserved.

import { getAll } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { badge, bar, empty, muted, setTitle, table, tile, time } from "../widgets.js";

const POLL_MS = 2000;
const RESOURCES = [
  { title: "CPUs", field: "cpus", show: format.count },
  { title: "GPUs", field: "gpus", show: format.count },
  { title: "Memory", field: "memory_bytes", show: format.bytes },
];
const COLUMNS = [
  { title: "Worker", cell: nameCell },
  { title: "State", cell: stateCell },
  { title: "Pool", cell: (worker) => worker.pool },
  ...RESOURCES.map((resource) => ({
    title: resource.title,
    cell: (worker) => loadCell(worker, resource),
  })),
  { title: "XGBoost", cell: (worker) => worker.xgboost_version },
  { title: "Last heard", cell: (worker) => time(worker.heartbeat_at) },
];

export function workersPage({ signal: pageSignal }) {
  setTitle("Workers");
  const body = h("div", { class: "page" });

  async function refresh(signal) {
    const workers = await getAll("workers", signal);
    const list = workers.length
      ? table("Workers", COLUMNS, workers, (worker) => worker.name)
      : empty("No workers yet. Start one with ", h("code", {}, "boostyard worker"), ".");
    update(body, totals(workers), h("div", { class: "card" }, list));
    return true;
  }

  poll(refresh, pageSignal, POLL_MS);
  return h("div", { class: "page" }, h("h1", {}, "Workers"), body);
}

function isUp(worker) {
  return worker.state === "alive" || worker.state === "draining";
}

function loadOf(workers, field) {
  const total = workers.reduce((sum, worker) => sum + worker[field], 0);
  const free = workers.reduce((sum, worker) => sum + worker.free[field], 0);
  return { total, reserved: total - free };
}

function totals(workers) {
  const up = workers.filter(isUp);
  const loads = RESOURCES.map(({ title, field, show }) => {
    const { total, reserved } = loadOf(up, field);
    return tile(`${title} reserved`, show(reserved), `of ${show(total)}`);
  });
  const listed = `of ${format.count(workers.length)} listed`;
  return h("dl", { class: "tiles" }, tile("Workers up", format.count(up.length), listed), loads);
}

function nameCell({ name, host, pid }) {
  return [
    h("div", { class: "name" }, name),
    h("div", { class: "details" }, `${host} · pid ${pid}`),
  ];
}

function stateCell({ state, avoid_reason: reason }) {
  return [badge(state), reason && h("div", { class: "details" }, `Avoided: ${reason.message}`)];
}

function loadCell(worker, { title, field, show }) {
  const { total, reserved } = loadOf([worker], field);
  if (!total || !isUp(worker)) return muted(format.NONE);
  return [
    bar(reserved, total, `${title} reserved`),
    h("div", { class: "details" }, `${show(reserved)} of ${show(total)}`),
  ];
}
