// The error banner. Each source of errors ("poll" or "action") has its own line, so that a
// successful poll does not clear the error from an action such as cancelling a job.

import { h, update } from "./dom.js";

const banner = document.getElementById("problems");
const messages = new Map();

/** Show `error` on the banner's line for `source`. A 401 opens the sign-in page instead. */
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
