// The heading of a job's page: its name and state, and the buttons to cancel it or download output.

import { download, jobPath, openInTab, post } from "../api.js";
import { h, update } from "../dom.js";
import { kindOf } from "../kinds.js";
import { clearProblem, report } from "../problems.js";
import { badge, hasEnded, jobLink, labelChips, time } from "../widgets.js";

export function headingPanel(refreshPage, pageSignal) {
  const heading = h("div", { class: "heading" });
  const element = h("div", {}, heading);
  const pendingActions = new Set();
  let currentJob;

  /** A button that runs `action`, and ignores further clicks until the action has finished. */
  function button(text, style, action) {
    async function onclick() {
      if (pendingActions.has(text)) return;
      pendingActions.add(text);
      clearProblem("action");
      draw();
      try {
        await action();
      } catch (error) {
        if (!pageSignal.aborted) report("action", error);
      }
      pendingActions.delete(text);
      draw();
    }
    // Use `aria-disabled`, because the `disabled` attribute would take the focus off the button.
    const busy = { "aria-disabled": pendingActions.has(text) && "true" };
    return h("button", { type: "button", class: style, "data-key": text, onclick, ...busy }, text);
  }

  function actions(job) {
    const path = jobPath(job.id);
    async function cancel() {
      if (!(await confirmCancel(element, job))) return;
      await post(`${path}/cancel`);
      refreshPage();
    }
    function fetchOutput({ output, format, opens }) {
      if (opens) return openInTab(`${path}/${output}`, { format });
      return download(`${path}/${output}`, { format }, `${job.id}.${format}`);
    }

    if (!hasEnded(job)) return button("Cancel job", "danger", cancel);
    if (job.state !== "succeeded") return null;
    return kindOf(job).downloads.map((entry, index) =>
      button(entry.text, index === 0 ? "primary" : null, () => fetchOutput(entry)),
    );
  }

  function draw() {
    update(heading, titleBlock(currentJob), h("div", { class: "actions" }, actions(currentJob)));
  }

  function refresh(job) {
    currentJob = job;
    draw();
  }

  return { element, refresh };
}

function titleBlock(job) {
  const children = `#/jobs?${new URLSearchParams({ parent_id: job.id })}`;
  return h(
    "div",
    {},
    h(
      "div",
      { class: "title" },
      h("h1", {}, job.name || job.id),
      h("span", { role: "status" }, badge(job.state)),
    ),
    h(
      "div",
      { class: "details" },
      h("code", {}, job.id),
      h("span", {}, `${job.kind} job in ${job.project}`),
      time(job.created_at),
      job.parent_id && jobLink(job.parent_id, "Its sweep"),
      job.resumed_from && h("span", {}, "Resumed from ", jobLink(job.resumed_from)),
      kindOf(job).hasChildren && h("a", { href: children }, "Its jobs"),
      labelChips(job.labels),
    ),
  );
}

/** Ask in a modal dialog whether to cancel the job. Resolves to true if the user confirms. */
function confirmCancel(parent, job) {
  const answer = (value) => () => dialog.close(value);
  const dialog = h(
    "dialog",
    { class: "card", "aria-label": "Cancel this job?" },
    h("h2", {}, "Cancel this job?"),
    h("p", { class: "muted" }, kindOf(job).cancelEffect),
    h(
      "div",
      { class: "actions" },
      h("button", { type: "button", onclick: answer("no") }, "Keep it"),
      h("button", { type: "button", class: "danger", onclick: answer("yes") }, "Cancel it"),
    ),
  );
  parent.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
