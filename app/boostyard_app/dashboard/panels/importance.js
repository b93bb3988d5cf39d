// The feature importance panel: a bar for each of the model's features, most important first.

import { h, update } from "../dom.js";
import * as format from "../format.js";
import { bar, card, empty, hasEnded } from "../widgets.js";

const SHOWN_AT_FIRST = 10;

export function importancePanel() {
  const element = h("div");
  let showsAll = false;

  function refresh(job) {
    const shares = Object.entries(job.result?.importance ?? {}).sort((a, b) => b[1] - a[1]);
    const onclick = () => {
      showsAll = !showsAll;
      refresh(job);
    };
    const more = showsAll ? `Show the top ${SHOWN_AT_FIRST}` : `Show all ${shares.length}`;
    const toggle = shares.length > SHOWN_AT_FIRST && h("button", { type: "button", onclick }, more);
    const body = shares.length
      ? bars(showsAll ? shares : shares.slice(0, SHOWN_AT_FIRST))
      : empty(hasEnded(job) ? "This job has none." : "It is known once the model is finished.");
    update(element, card("Feature importance", body, toggle));
  }

  return { element, refresh };
}

function bars(shares) {
  const largest = shares[0][1];
  const row = ([feature, share]) =>
    h(
      "li",
      {},
      h("span", {}, feature),
      bar(share, largest, feature),
      h("span", { class: "numeric muted" }, format.percent(share)),
    );
  return h("ol", { class: "importance" }, shares.map(row));
}
