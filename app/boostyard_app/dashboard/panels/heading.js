// A job's name and state, and what can be done with it.

import { download, jobPath, post } from "../api.js";
import { h, update } from "../dom.js";
import { kindOf } from "../kinds.js";
import { clearProblem, report } from "../problems.js";
import { badge, hasEnded, jobLink, labelChips, time } from "../widgets.js";

export function headingPanel(refreshPage, left) {
  const heading = h("div", { class: "heading" });
  const element = h("div", {}, heading);
  const underWay = new Set();
  let shown;

  function button(text, style, action) {
    async function onclick() {
      if (underWay.has(text)) return;
      underWay.add(text);
      clearProblem("action");
      draw();
      try {
        await action();
      } catch (error) {
        if (!left.aborted) report("action", error);
      }
      underWay.delete(text);
      draw();
    }
    // Not `disabled`, which would drop the focus.
    const busy = { "aria-disabled": underWay.has(text) && "true" };
    return h("button", { type: "button", class: style, "data-key": text, onclick, ...busy }, text);
  }

  function actions(job) {
    const path = jobPath(job.id);
    async function cancel() {
      if (!(await isConfirmed(element, job))) return;
      await post(`${path}/cancel`);
      refreshPage();
    }
    const save = (output, format) => () =>
      download(`${path}/${output}`, { format }, `${job.id}.${format}`);

    if (!hasEnded(job)) return button("Cancel job", "danger", cancel);
    if (job.state !== "succeeded") return null;
    return kindOf(job).downloads.map(({ text, output, format }, index) =>
      button(text, index === 0 ? "primary" : null, save(output, format)),
    );
  }

  function draw() {
    update(heading, identity(shown), h("div", { class: "actions" }, actions(shown)));
  }

  function refresh(job) {
    shown = job;
    draw();
  }

  return { element, refresh };
}

function identity(job) {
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

function isConfirmed(parent, job) {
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
