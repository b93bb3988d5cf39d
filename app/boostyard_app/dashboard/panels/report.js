// An evaluate job's report. It is the page that the API serves, so that the dashboard and a
// downloaded copy can never disagree.

import { jobPath } from "../api/calls.js";
import { fetchChecked } from "../api/transfers.js";
import { h } from "../dom.js";

export function reportPanel(pageSignal) {
  const element = h("div");

  async function refresh(job, signal) {
    if (job.state !== "succeeded" || element.firstChild) return;
    const { blob } = await fetchChecked(`${jobPath(job.id)}/report`, { format: "html" }, signal);
    const srcdoc = await blob.text();
    // The sandbox lets no script run. The same origin only lets this page measure the report.
    const frame = h("iframe", { title: "Report", sandbox: "allow-same-origin", srcdoc });
    frame.onload = () => fitToContent(frame, pageSignal);
    element.replaceChildren(h("div", { class: "card report" }, frame));
  }

  return { element, refresh };
}

/** Keep a frame as tall as its document, so that the page has one scroll bar. */
function fitToContent(frame, pageSignal) {
  const root = frame.contentDocument.documentElement;
  const observer = new ResizeObserver(() => {
    // Resizing within the callback would make the browser report a loop of observers.
    requestAnimationFrame(() => (frame.style.height = `${root.offsetHeight + 1}px`));
  });
  observer.observe(root);
  pageSignal.addEventListener("abort", () => observer.disconnect());
}
