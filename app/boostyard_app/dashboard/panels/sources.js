// The data panel: the sources of each set, each table's version, and what `where` left out.

import { h, update } from "../dom.js";
import * as format from "../format.js";
import { card, muted, table } from "../widgets.js";

const MAX_SOURCES_SHOWN = 10;

export function sourcesPanel() {
  const element = h("div");
  function refresh({ result }) {
    // A job that an older release ran has no `sources`.
    const sets = Object.entries(result?.sources ?? {});
    const columns = [
      { title: "Set", cell: ([name]) => name },
      { title: "Sources", cell: ([, sources]) => sourceLines(sources) },
      { title: "Left out by where", cell: ([name]) => leftOut(result.left_out, name) },
    ];
    const nameOf = ([name]) => name;
    update(element, sets.length > 0 && card("Data", table("Data", columns, sets, nameOf)));
  }
  return { element, refresh };
}

function sourceLines(sources) {
  const line = ({ uri, version }) => h("div", {}, uri, version && muted(` at version ${version}`));
  const more = sources.length - MAX_SOURCES_SHOWN;
  return [
    sources.slice(0, MAX_SOURCES_SHOWN).map(line),
    more > 0 && muted(`and ${format.count(more)} more`),
  ];
}

function leftOut(bySet, name) {
  if (!Object.hasOwn(bySet, name)) return format.NONE;
  const { rows, uncounted_files: files } = bySet[name];
  const unopened = files > 0 && `, and ${format.counted(files, "unopened file")}`;
  return [format.counted(rows, "row"), unopened];
}
