// The New job page. It uploads a file, and has an inspect job list the file's columns, so that they
// are the ones that training will find. That job's id goes in the URL, so a reload loses nothing.

import { errorNotice, field, handleSubmit, hintOf } from "../actions.js";
import { get, jobPath, post } from "../api/calls.js";
import { newIdempotencyKey, queryString } from "../api/requests.js";
import { upload } from "../api/transfers.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../poll.js";
import { asksForKey } from "../problems.js";
import { bar, card, hasEnded, muted, notice, setTitle } from "../widgets.js";
import { trainingForm } from "./training-form.js";

const POLL_MS = 400;
const NAME_PREFIX = "Columns of ";

export function newJobPage({ params, signal }) {
  setTitle("New job");
  const inspectionId = params.get("columns");
  const body = inspectionId ? inspected(inspectionId, signal) : filePicker(signal);
  return h("div", { class: "page narrow" }, h("h1", {}, "New job"), body);
}

async function inspect(name, data, pageSignal) {
  const job = await post("jobs", { kind: "inspect", name: format.jobName(name), data });
  if (!pageSignal.aborted) location.hash = `#/new${queryString({ columns: job.id })}`;
}

function filePicker(pageSignal) {
  const status = h("div", { class: "page", role: "status" });
  const input = h("input", { type: "file", onchange: () => start([...input.files]) });
  const zone = h(
    "label",
    { class: "drop-zone" },
    h("b", {}, "Drop a file here, or choose one"),
    muted("CSV, Parquet, Excel or JSON Lines, with a row for each example and a column to predict"),
    input,
  );
  let transfer = new AbortController();

  function start(files) {
    input.value = ""; // Otherwise choosing the same file again would fire no event.
    if (files.length === 1) send(files[0], newIdempotencyKey());
    else if (files.length) update(status, errorNotice(new Error("Drop one file at a time.")));
  }

  async function send(file, idempotencyKey) {
    transfer.abort();
    transfer = new AbortController();
    const signal = AbortSignal.any([transfer.signal, pageSignal]);
    const showProgress = (sent) => {
      const text = `Uploading ${file.name}: ${format.bytes(sent)} of ${format.bytes(file.size)}`;
      update(status, h("p", {}, text), bar(sent, file.size, "Upload"));
    };
    try {
      if (!file.size) throw new Error(`${file.name} is empty.`);
      showProgress(0);
      const dataset = await upload(file, idempotencyKey, showProgress, signal);
      await inspect(NAME_PREFIX + file.name, { input: dataset.uri }, signal);
    } catch (error) {
      if (signal.aborted || asksForKey(error)) return;
      const onclick = () => send(file, idempotencyKey);
      const retry = h("div", {}, h("button", { type: "button", onclick }, "Try again"));
      update(status, errorNotice(error), error.isRetryable && retry);
    }
  }

  // A drop that just misses the zone would make the browser leave the page to show the file.
  const listen = (type, listener) => addEventListener(type, listener, { signal: pageSignal });
  listen("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("targeted");
  });
  listen("dragleave", () => zone.classList.remove("targeted"));
  listen("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("targeted");
    start([...event.dataTransfer.files]);
  });

  const intro =
    "Give Boostyard a table and say which column to predict. It trains a model, and then reports " +
    "how well the model does on rows that it has not seen.";
  return card(
    "Data",
    h("div", { class: "padded" }, h("p", { class: "muted" }, intro), zone, status),
  );
}

/** Wait for the inspect job, and then show the form that its columns fill. */
function inspected(id, pageSignal) {
  const body = h("div", { class: "page" });

  async function refresh(signal) {
    const job = await get(jobPath(id), {}, signal);
    if (job.kind !== "inspect") {
      update(body, errorNotice(new Error(`${job.id} is not an inspect job.`)));
      return false;
    }
    const name = job.name?.replace(NAME_PREFIX, "") || job.id;
    if (!hasEnded(job)) {
      const waiting = [
        h("p", { role: "status" }, `Reading ${name}…`),
        job.reason && notice("active", job.reason),
      ];
      update(body, card("Data", h("div", { class: "padded" }, waiting)));
      return true;
    }
    // Patching would keep the old elements, which lack the forms' handlers.
    body.replaceChildren(dataCard(job, name, pageSignal));
    if (job.result) body.append(trainingForm(job, name, pageSignal));
    return false;
  }

  poll(refresh, pageSignal, POLL_MS);
  return body;
}

function dataCard(job, name, pageSignal) {
  const { result, error, warnings } = job;
  const size =
    result &&
    `${format.counted(result.rows, "row")} and ${format.counted(result.columns.length, "column")}`;
  const content = [
    h("p", {}, h("b", {}, name), size ? ` has ${size}.` : " could not be read."),
    error && notice("bad", error),
    warnings.map((warning) => notice("warn", warning)),
    readingOptions(job, pageSignal),
  ];
  const other = h("a", { href: "#/new" }, "Choose another file");
  return card("Data", h("div", { class: "padded" }, content), other);
}

/** The settings that the service's errors most often ask for. A new inspect job tries them. */
function readingOptions(job, pageSignal) {
  const { data } = job.spec;
  const lines = (names) => h("textarea", { rows: 2 }, (names ?? []).join("\n"));
  const namesIn = (box) => box.value.split("\n").filter((line) => line.trim());
  const source = typeof data.input === "string" ? { uri: data.input } : data.input;
  const sheet = h("input", { value: source.sheet });
  const encoding = h("input", { value: data.csv.encoding, required: true });
  const columnNames = lines(data.csv.column_names);
  const nullValues = lines(data.csv.null_values);
  const exclude = lines(data.exclude);

  function readAgain() {
    const names = namesIn(columnNames);
    const csv = {
      ...data.csv,
      encoding: encoding.value,
      column_names: names.length ? names : null,
      null_values: namesIn(nullValues),
    };
    const input = Array.isArray(source) ? source : { ...source, sheet: sheet.value || null };
    return inspect(
      job.name ?? job.id,
      { ...data, input, csv, exclude: namesIn(exclude) },
      pageSignal,
    );
  }

  const form = h("form", { class: "page" });
  const named = (setting, text) => [text, " (", h("code", {}, setting), ")"];
  form.append(
    field("Sheet", sheet, named("sheet", "For a workbook with several sheets")),
    field("Text encoding", encoding, named("data.csv.encoding", "Such as cp1252 or utf-16")),
    field(
      "Column names",
      columnNames,
      named("data.csv.column_names", "One on each line, if the file has no header"),
    ),
    field("Texts that mean missing", nullValues, named("data.csv.null_values", "One on each line")),
    field("Columns to skip", exclude, named("data.exclude", "One on each line")),
    handleSubmit(form, readAgain),
    h("div", {}, h("button", {}, "Read again")),
    hintOf("The command line and the API have every other setting."),
  );
  return h("details", { open: !job.result }, h("summary", {}, "How the file is read"), form);
}
