// Polling the API to keep a page up to date.

import { ApiError } from "./api/requests.js";
import { noteSuccess, report } from "./problems.js";

/**
 * Call `refresh(signal)` now, and again after each `intervalMs` for as long as it returns true and
 * `pageSignal` has not fired. Errors are shown in the banner, and only an API error that is not
 * retryable ends the polling, unless it `isEndless`. Polling pauses while the tab is hidden.
 * `source` names the poll's line in the banner, for a page that has several polls.
 *
 * Return a function that aborts any refresh in progress and restarts the polling at once.
 */
export function poll(refresh, pageSignal, intervalMs, { source = "poll", isEndless = false } = {}) {
  let timer;
  let refreshController;
  let isPaused = false;

  function stop() {
    clearTimeout(timer);
    refreshController?.abort();
  }

  async function run() {
    stop();
    isPaused = document.hidden;
    if (isPaused || pageSignal.aborted) return;
    refreshController = new AbortController();
    const { signal } = refreshController;
    let shouldContinue;
    try {
      shouldContinue = await refresh(signal);
      if (!signal.aborted) noteSuccess(source);
    } catch (error) {
      if (!signal.aborted) report(source, error);
      shouldContinue = isEndless || !(error instanceof ApiError) || error.isRetryable;
    }
    if (shouldContinue && !signal.aborted) timer = setTimeout(run, intervalMs);
  }

  pageSignal.addEventListener("abort", stop);
  document.addEventListener("visibilitychange", () => isPaused && run(), { signal: pageSignal });
  run();
  return run;
}
