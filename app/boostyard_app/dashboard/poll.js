// Keeping a page fresh.

import { ApiError } from "./api.js";
import { clearProblem, report } from "./problems.js";

/**
 * Call `refresh(signal)` now, and again for as long as it returns true and the page is not left.
 * A hidden tab makes no calls. Returns a function that starts over at once.
 */
export function poll(refresh, left, intervalMs) {
  let timer;
  let running;
  let isOwed = false;

  function stop() {
    clearTimeout(timer);
    running?.abort();
  }

  async function run() {
    stop();
    isOwed = document.hidden;
    if (isOwed || left.aborted) return;
    running = new AbortController();
    const { signal } = running;
    let goesOn;
    try {
      goesOn = await refresh(signal);
      if (!signal.aborted) clearProblem("poll");
    } catch (error) {
      if (!signal.aborted) report("poll", error);
      goesOn = !(error instanceof ApiError) || error.mayPass;
    }
    if (goesOn && !signal.aborted) timer = setTimeout(run, intervalMs);
  }

  left.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", () => isOwed && run(), { signal: left });
  run();
  return run;
}
