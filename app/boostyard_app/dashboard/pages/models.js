// The page that lists the registered models.

import { h } from "../dom.js";
import * as format from "../format.js";
import { liveList } from "../lists.js";
import { empty, muted, setTitle, table, time } from "../widgets.js";

const COLUMNS = [
  { title: "Model", cell: nameCell },
  { title: "Aliases", cell: aliasesCell },
  { title: "Latest version", numeric: true, cell: (model) => format.count(model.latest_version) },
  { title: "First registered", numeric: true, cell: (model) => time(model.created_at) },
];

export function modelsPage({ signal }) {
  setTitle("Models");
  const render = (models) =>
    models.length
      ? table("Models", COLUMNS, models, (model) => model.name)
      : empty("No models yet. A finished job's page can register its model.");
  const { element } = liveList({ path: "models", render, signal });
  const list = h("div", { class: "card", "data-anchors": true }, element);
  return h("div", { class: "page" }, h("h1", {}, "Models"), list);
}

function nameCell({ name }) {
  return h("div", { class: "name" }, h("a", { href: `#/models/${name}` }, name));
}

function aliasesCell({ aliases }) {
  const chip = ({ alias, version }) => h("span", { class: "chip" }, `${alias} → ${version}`);
  const chips = Object.values(aliases).map(chip);
  return chips.length ? h("div", { class: "chips" }, chips) : muted(format.NONE);
}
