// The banner for what went wrong. Each source has its own line, so that a poll that works does
// not wipe away an action's refusal.

import { h, update } from "./dom.js";

const banner = document.getElementById("problems");
const messages = new Map();

export function report(source, error) {
  if (error.status === 401) {
    dispatchEvent(new CustomEvent("key-needed", { detail: error.message }));
    return;
  }
  messages.set(source, error.message);
  draw();
}

export function clearProblem(source) {
  if (messages.delete(source)) draw();
}

export function clearProblems() {
  messages.clear();
  draw();
}

function draw() {
  const lines = [...messages].map(([source, message]) =>
    h(
      "div",
      { class: "notice bad", "data-key": source },
      h("span", {}, message),
      h("button", { type: "button", onclick: () => clearProblem(source) }, "Dismiss"),
    ),
  );
  update(banner, lines);
}
