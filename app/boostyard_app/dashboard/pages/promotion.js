// The dialogs that evaluate a model's version, and that move an alias to it.

import { ask, errorNotice, field, hintOf } from "../actions.js";
import { get, modelPath, post, put } from "../api/calls.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { facts, jobLink, notice } from "../widgets.js";

const USUAL_ALIAS = "production";
const EVALUATIONS_SEARCHED = 200;

/** Return the version that each of the model's aliases names now. */
async function aliasesOf(version, signal) {
  const { aliases } = await get(modelPath(version.name), {}, signal);
  return new Map(Object.values(aliases).map((each) => [each.alias, each.version]));
}

export async function askToEvaluate(version, pageSignal) {
  const others = [...(await aliasesOf(version, pageSignal))].filter(
    ([, at]) => at !== version.version,
  );
  const option = ([alias, at]) =>
    h(
      "option",
      { value: `model://${version.name}/${at}`, selected: alias === USUAL_ALIAS },
      `${alias} (version ${at})`,
    );
  const rival = h("select", {}, h("option", { value: "" }, "Nothing"), others.map(option));
  const rows = h("input", { autocomplete: "off", placeholder: "s3://… or dataset://…" });

  async function submit() {
    const input = rows.value.trim();
    const job = await post("jobs", {
      kind: "evaluate",
      name: `Report on ${version.name} version ${version.version}`,
      model: version.uri,
      compare_to: rival.value || null,
      data: input ? { input } : null,
    });
    if (!pageSignal.aborted) location.hash = `#/jobs/${job.id}`;
  }

  const body = [
    field(
      "Compare with",
      rival,
      "A gate needs a comparison with the version that it would replace.",
    ),
    field(
      "Rows (optional)",
      rows,
      "By default, the rows that this version's job did not train on.",
    ),
  ];
  return ask({ title: `Evaluate version ${version.version}`, body, confirm: "Start", submit });
}

export async function askToPromote(version, pageSignal) {
  const query = { kind: "evaluate", state: "succeeded", limit: EVALUATIONS_SEARCHED };
  const [aliases, evaluations] = await Promise.all([
    aliasesOf(version, pageSignal),
    get("jobs", query, pageSignal),
  ]);
  const gate = gateFields(evaluations.items.filter((job) => compares(job, version)));
  const effect = hintOf();
  const alias = h("input", {
    value: USUAL_ALIAS,
    required: true,
    list: "aliases",
    oninput: showEffect,
  });
  const known = h(
    "datalist",
    { id: "aliases" },
    [...aliases.keys()].map((value) => h("option", { value })),
  );
  const aliasName = () => alias.value.trim();
  // The request expects what this dialog shows, so it cannot undo an unseen move.
  const expected = () => aliases.get(aliasName()) ?? 0;

  function showEffect() {
    const at = expected();
    if (at === version.version) effect.textContent = "It already names this version.";
    else if (at)
      effect.textContent = `It names version ${at} now, and will name version ${version.version}.`;
    else effect.textContent = `It does not exist yet, and will name version ${version.version}.`;
  }

  function submit() {
    const path = `${modelPath(version.name)}/aliases/${encodeURIComponent(aliasName())}`;
    return put(path, { version: version.version, expect: expected(), gate: gate.value() });
  }

  function explain(error) {
    const { code, gate: found, version: present } = error.problem ?? {};
    if (code === "alias_conflict") {
      aliases.set(aliasName(), present);
      showEffect();
    }
    return [errorNotice(error), code === "gate_failed" && gateFigures(found)];
  }

  showEffect();
  const body = [h("div", { class: "entry" }, field("Alias", alias), effect, known), gate.element];
  return ask({
    title: `Promote version ${version.version}`,
    body,
    confirm: "Promote it",
    submit,
    explain,
  });
}

/** Whether an evaluate job compared `version` with another model. The gate checks which. */
function compares({ spec }, version) {
  const names = [version.uri, version.job_id];
  return spec.compare_to && (names.includes(spec.model) || names.includes(spec.compare_to));
}

/** The optional gate's controls. `value()` returns the request's `gate`. */
function gateFields(evaluations) {
  if (!evaluations.length) {
    const advice =
      "To refuse a worse model with a gate, first evaluate this version against the present one.";
    return { element: hintOf(advice), value: () => null };
  }
  const option = ({ id, spec, created_at: at }) =>
    h("option", { value: id }, `${format.dateTime(at)}: ${spec.model} and ${spec.compare_to}`);
  const evaluation = h(
    "select",
    { onchange: showMetrics },
    h("option", { value: "" }, "No gate"),
    evaluations.map(option),
  );
  const metric = h("select");
  const maxLoss = h("input", { type: "number", step: "any", value: 0, required: true });
  const lossHint = "In the metric's own units. With 0, this version must be clearly better.";
  const settings = h(
    "div",
    { class: "page", hidden: true },
    field("Metric", metric),
    field("Largest loss allowed", maxLoss, lossHint),
  );

  function showMetrics() {
    const result = evaluations.find((job) => job.id === evaluation.value)?.result;
    settings.hidden = maxLoss.disabled = !result;
    const names = Object.keys(result?.metrics ?? {});
    update(
      metric,
      names.map((name) => h("option", {}, name)),
    );
    metric.value = result?.main_metric;
  }

  const value = () =>
    evaluation.value
      ? { evaluation: evaluation.value, metric: metric.value, max_loss: maxLoss.valueAsNumber }
      : null;
  const hint = "A gate refuses the move unless this evaluation rules out a loss.";
  return { element: [field("Gate", evaluation, hint), settings], value };
}

const signed = (value) => (value > 0 ? "+" : "") + format.score(value);
const interval = ({ low, high }) => `${signed(low)} to ${signed(high)}`;

/** What a gate found. A gate that failed before it read the report has no figures. */
function gateFigures(gate) {
  const has = (name) => typeof gate[name] === "number";
  const better = gate.higher_is_better ? "higher" : "lower";
  const figures = facts([
    ["Reason", h("code", {}, gate.reason)],
    [
      "Difference",
      has("difference") &&
        `${signed(gate.difference)} in ${gate.metric}, where ${better} is better`,
    ],
    ["95% interval", has("low") && interval(gate)],
    ["Worst loss", has("worst_loss") && format.score(gate.worst_loss)],
    ["Loss allowed", String(gate.max_loss)],
    ["Rows", has("rows") && format.count(gate.rows)],
  ]);
  return [figures, gate.warnings.map((warning) => notice("warn", warning))];
}

/** A gate that a move passed, in two lines. */
export function gateSummary(gate) {
  return [
    jobLink(gate.evaluation, `${gate.metric} ${signed(gate.difference)}`),
    h("div", { class: "details" }, `95% interval ${interval(gate)}, loss allowed ${gate.max_loss}`),
  ];
}
