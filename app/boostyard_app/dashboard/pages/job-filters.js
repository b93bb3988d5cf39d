// The filters of the jobs page. Each change goes into the URL, and Back rebuilds the page from the
// URL, so the form, the address and the list always agree.

import { queryString } from "../api/requests.js";
import { h, update } from "../dom.js";
import { KINDS } from "../kinds.js";
import { recall } from "../place.js";

const STATES = ["preparing", "queued", "running", "succeeded", "failed", "cancelled"];
const TYPING_PAUSE_MS = 250;

/** Return `{element, query}`. `query()` gives the filters as the page's URL has them. */
export function jobFilters(params, pageSignal, onChange) {
  let filters = filtersIn(params);
  let typingTimer;
  let lastChangeWasSearch = false;
  const address = () => `#/jobs${queryString(filters)}`;
  // A typed URL may hold values that the form cannot show, which `filtersIn` has dropped.
  if (params.size) history.replaceState(history.state, "", address());

  const search = h("input", {
    type: "search",
    name: "search",
    value: filters.search,
    placeholder: "Name or id",
    maxlength: 256,
    oninput: () => {
      clearTimeout(typingTimer);
      typingTimer = setTimeout(apply, TYPING_PAUSE_MS);
    },
  });
  const newLabel = h("input", {
    type: "text",
    placeholder: "key:value",
    pattern: "[^:]+:.*",
    title: "Write a label as key:value, and press Enter.",
  });
  const chips = h("div", { class: "details" });
  const form = h(
    "form",
    { class: "filters", role: "search", "aria-label": "Filters" },
    h("label", { class: "field wide" }, "Search", search),
    h("label", { class: "field" }, "Kind", kindSelect(filters.kind)),
    h("label", { class: "field" }, "Add a label", newLabel),
    scopeControl(filters),
    h(
      "fieldset",
      {},
      h("legend", {}, "State"),
      STATES.map((state) => stateToggle(state, filters)),
    ),
    chips,
    // Enter submits a form of two text boxes only if the form has a button.
    h("button", { hidden: true }),
  );

  function apply(labels = filters.label) {
    clearTimeout(typingTimer);
    const before = filters;
    filters = { ...filtersIn(new FormData(form)), label: [...new Set(labels)] };
    if (queryString(filters) === queryString(before)) return;
    // One search is one step for Back, however many pauses it was typed with.
    const isSearch = filters.search !== before.search;
    const step = isSearch && lastChangeWasSearch ? "replaceState" : "pushState";
    history[step]({ chosen: recall("chosen") }, "", address());
    lastChangeWasSearch = isSearch;
    drawChips();
    onChange();
  }

  function drawChips() {
    const chip = (label) => {
      const onclick = () => {
        apply(filters.label.filter((other) => other !== label));
        newLabel.focus();
      };
      const name = `Remove the label ${label}`;
      const attributes = { type: "button", class: "chip", "data-key": label, "aria-label": name };
      return h("button", { ...attributes, onclick }, `${label} ×`);
    };
    update(chips, filters.label.map(chip));
  }

  form.onchange = form.onsubmit = (event) => {
    event.preventDefault();
    const added = newLabel.value && newLabel.validity.valid ? [newLabel.value] : [];
    if (added.length) newLabel.value = "";
    apply([...filters.label, ...added]);
  };
  pageSignal.addEventListener("abort", () => {
    // Removing a focused text box fires its change event, which must not change the new page's URL.
    form.onchange = null;
    clearTimeout(typingTimer);
  });
  drawChips();
  return { element: form, query: () => filters };
}

/** Read the filters from `fields`, which is the form's FormData or the URL's URLSearchParams. */
function filtersIn(fields) {
  return {
    search: fields.get("search")?.trim() ?? "",
    state: STATES.filter((state) => fields.getAll("state").includes(state)),
    kind: Object.keys(KINDS).find((kind) => kind === fields.get("kind")),
    label: [...new Set(fields.getAll("label"))].filter(Boolean),
    parent_id: fields.get("parent_id"),
    children: fields.get("children") === "true" && !fields.get("parent_id") ? "true" : null,
  };
}

/**
 * Return the filters as parameters of `GET /v1/jobs`. One preset has over a dozen child jobs, which
 * would bury the other jobs, so they are listed only on request or when a search finds them.
 */
export function apiQuery({ children, ...filters }) {
  return { ...filters, top_level: children || filters.parent_id || filters.search ? null : "true" };
}

const checkbox = (name, value, checked) => h("input", { type: "checkbox", name, value, checked });

function stateToggle(state, filters) {
  const box = checkbox("state", state, filters.state.includes(state));
  return h("label", { class: "toggle" }, box, state);
}

function kindSelect(chosen) {
  const options = Object.keys(KINDS).map((kind) =>
    h("option", { selected: kind === chosen }, kind),
  );
  return h("select", { name: "kind" }, h("option", { value: "" }, "any"), options);
}

function scopeControl({ parent_id: parent, children }) {
  if (parent) return h("input", { type: "hidden", name: "parent_id", value: parent });
  const box = checkbox("children", "true", Boolean(children));
  return h("label", { class: "check" }, box, "Show sweeps' jobs");
}
