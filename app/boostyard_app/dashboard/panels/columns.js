// The columns that an inspect job found.

import { h, update } from "../dom.js";
import { card, muted, table } from "../widgets.js";

/** The columns of a table that has a row for each of the data's columns. */
export const COLUMN_FACTS = [
  { title: "Column", cell: (column) => h("div", { class: "name" }, column.name) },
  { title: "Holds", cell: (column) => column.type ?? muted("values that cannot be used") },
  {
    title: "Examples",
    cell: (column) => h("div", { class: "chips" }, column.examples.map(example)),
  },
];

const example = (text) => h("span", { class: "chip" }, text);

export function columnsPanel() {
  const element = h("div");
  function refresh({ result }) {
    const list = result && table("Columns", COLUMN_FACTS, result.columns, (column) => column.name);
    update(element, list && card("Columns", list));
  }
  return { element, refresh };
}
