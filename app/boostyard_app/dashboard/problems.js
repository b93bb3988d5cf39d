// The banner above the page. Each source of messages has its own line, so that a successful poll
// does not clear the error from an action such as cancelling a job.

import { h, update } from "./dom.js";

const banner = document.getElementById("problems");
const notices = new Map();

export function showNotice(source, tone, message, isOutage = false) {
  notices.set(source, { tone, message, isOutage });
  draw();
}

/** Ask for a key, and return true, if `error` is the API's refusal of the present one. */
export function asksForKey(error) {
  if (error.status !== 401) return false;
  dispatchEvent(new CustomEvent("key-needed", { detail: error.message }));
  return true;
}

/** Show `error` on the line of `source`, after the words `prefix` if there are any. */
export function report(source, error, prefix = "") {
  if (!asksForKey(error)) showNotice(source, "bad", prefix + error.message, error.isRetryable);
}

export function clearProblem(source) {
  if (notices.delete(source)) draw();
}

/** Clear the line of a poll that has succeeded, and the lines of an outage that has ended. */
export function noteSuccess(source) {
  if (notices.get(source)?.isOutage) clearWhere((notice) => notice.isOutage);
  clearProblem(source);
}

export function clearWhere(isCleared) {
  for (const [source, notice] of notices) {
    if (isCleared(notice, source)) notices.delete(source);
  }
  draw();
}

function draw() {
  // Several polls fail alike in an outage, and that it is slow is then no news.
  const hasOutage = [...notices.values()].some((notice) => notice.isOutage);
  const shown = [...notices].filter(([source]) => !(hasOutage && source === "slow"));
  const tones = new Map(shown.map(([, { message, tone }]) => [message, tone]));
  const line = ([message, tone]) => {
    const onclick = () => clearWhere((notice) => notice.message === message);
    return h(
      "div",
      { class: `notice ${tone}`, "data-key": message },
      h("span", {}, message),
      h("button", { type: "button", onclick }, "Dismiss"),
    );
  };
  update(banner, [...tones].map(line));
}
