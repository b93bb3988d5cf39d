// The page for one registered model: its aliases, its versions, and the history of its aliases.

import { actionButtons } from "../actions.js";
import { get, modelPath } from "../api/calls.js";
import { download } from "../api/transfers.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { liveList } from "../lists.js";
import { lastScore } from "../panels/model.js";
import { poll } from "../poll.js";
import { hasRole } from "../session.js";
import { card, empty, folded, jobLink, muted, setTitle, table, tile, time } from "../widgets.js";
import { askToEvaluate, askToPromote, gateSummary } from "./promotion.js";

const POLL_MS = 2000;

const HISTORY_COLUMNS = [
  { title: "Alias", cell: (move) => h("b", {}, move.alias) },
  { title: "Change", cell: changeCell },
  { title: "Gate", cell: (move) => (move.gate ? gateSummary(move.gate) : muted("None")) },
  { title: "By key", cell: (move) => (move.key_id ? h("code", {}, move.key_id) : format.NONE) },
  { title: "When", numeric: true, cell: (move) => time(move.moved_at) },
];

export function modelPage({ id: name, signal: pageSignal }) {
  setTitle(name);
  const path = modelPath(name);
  const aliases = h("dl", { class: "tiles", "aria-label": "Aliases" });
  const button = actionButtons(() => versions.redraw(), pageSignal);

  async function fetchAliases(signal) {
    const model = await get(path, {}, signal);
    const aliasTile = ({ alias, version, moved_at: at }) =>
      tile(`@${alias}`, `Version ${version}`, ["since ", time(at)]);
    const latest = model.latest_version ? `Version ${model.latest_version}` : format.NONE;
    update(aliases, Object.values(model.aliases).map(aliasTile), tile("Newest", latest));
    return true;
  }

  function refreshAll() {
    refreshAliases();
    versions.refresh();
    moves.refresh();
  }

  function actionsCell(version) {
    const action = (text, run) => {
      const label = `${text} version ${version.version}`;
      return button(text, run, { key: label, label });
    };
    const file = `${path}/versions/${version.version}/model`;
    return h(
      "div",
      { class: "actions" },
      action("Download", () => download(file, {}, `${name}-${version.version}.ubj`)),
      hasRole("member") && [
        action("Evaluate", () => askToEvaluate(version, pageSignal)),
        action("Promote", () => askToPromote(version, pageSignal).then(refreshAll)),
      ],
    );
  }

  const versionColumns = [
    { title: "Version", cell: versionCell },
    { title: "Score in training", cell: scoreCell },
    {
      title: "Job",
      cell: (version) => jobLink(version.job_id, version.spec.name || version.job_id),
    },
    { title: "File", cell: fileCell },
    { title: "Registered", cell: (version) => time(version.created_at) },
    { title: "Actions", numeric: true, cell: actionsCell },
  ];
  const list = (route, title, columns, keyOf, nothing) => {
    const render = (items) => (items.length ? table(title, columns, items, keyOf) : empty(nothing));
    return liveList({ path: `${path}/${route}`, render, signal: pageSignal });
  };
  const refreshAliases = poll(fetchAliases, pageSignal, POLL_MS);
  const versions = list(
    "versions",
    "Versions",
    versionColumns,
    (it) => it.version,
    "All were deleted.",
  );
  const moves = list(
    "history",
    "History",
    HISTORY_COLUMNS,
    (it) => it.alias + it.moved_at,
    "No version has been promoted.",
  );

  return h(
    "div",
    { class: "page" },
    h("div", { class: "title" }, h("h1", {}, name)),
    aliases,
    card("Versions", versions.element),
    card("History", moves.element),
  );
}

function versionCell({ version, aliases }) {
  const chip = (alias) => h("span", { class: "chip" }, alias);
  return h("div", { class: "chips" }, h("b", {}, `Version ${version}`), aliases.map(chip));
}

/** A version's score, with the rows that it was measured on. A refit has only its sweep's score. */
function scoreCell({ sweep, metrics }) {
  const { set, metric, score } = sweep ?? lastScore(metrics);
  if (!metric) return muted(format.NONE);
  const source = sweep ? "of the best trial" : `on ${set}`;
  return [h("b", {}, format.score(score)), h("div", { class: "details" }, `${metric} ${source}`)];
}

function fileCell({ bytes, sha256 }) {
  return [format.bytes(bytes), folded("SHA-256", h("code", {}, sha256))];
}

function changeCell({ version, previous_version: previous }) {
  if (version === null) return `Deleted, from version ${previous}`;
  return previous === null ? `Created at version ${version}` : `Version ${previous} → ${version}`;
}
