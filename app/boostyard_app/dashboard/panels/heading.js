// The heading of a job's page: its name and state, and the buttons that act on it.

import { actionButtons, ask, field } from "../actions.js";
import { get, jobPath, modelPath, post } from "../api/calls.js";
import { queryString } from "../api/requests.js";
import { download } from "../api/transfers.js";
import { h, update } from "../dom.js";
import { kindOf } from "../kinds.js";
import { hasRole } from "../session.js";
import { badge, hasEnded, jobLink, labelChips, muted, time } from "../widgets.js";

export function headingPanel(refreshPage, pageSignal) {
  const heading = h("div", { class: "heading" });
  const button = actionButtons(draw, pageSignal);
  const goTo = (hash) => pageSignal.aborted || (location.hash = hash);
  let job;
  let hasCheckpoint;

  const mayBeResumed = () =>
    kindOf(job).isResumable && hasRole("member") && ["failed", "cancelled"].includes(job.state);

  function endingButtons() {
    const { stopEffect, cancelEffect } = kindOf(job);
    const confirmed = (verb, effect, dismiss, style) => () =>
      ask({
        title: `${verb} this job?`,
        body: h("p", { class: "muted" }, effect),
        confirm: `${verb} it`,
        dismiss,
        style,
        submit: () => post(`${jobPath(job.id)}/${verb.toLowerCase()}`).then(refreshPage),
      });
    return [
      stopEffect &&
        job.state === "running" &&
        button("Stop", confirmed("Stop", stopEffect, "Let it run")),
      button("Cancel job", confirmed("Cancel", cancelEffect, "Keep it", "danger"), {
        style: "danger",
      }),
    ];
  }

  function resumeButton() {
    if (hasCheckpoint === false) return muted("It saved no checkpoint to resume from.");
    const resume = async () => goTo(`#/jobs/${(await post(`${jobPath(job.id)}/resume`)).id}`);
    return hasCheckpoint && button("Resume", resume, { style: "primary" });
  }

  function outputButtons() {
    const { downloads, hasModel, nextStep } = kindOf(job);
    const save = ({ text, output, format, extension = format }, index) => {
      const path = `${jobPath(job.id)}/${output}`;
      const action = () => download(path, { format }, `${job.id}.${extension}`);
      return button(text, action, { style: index === 0 && "primary" });
    };
    return [
      downloads.map(save),
      hasRole("member") && [hasModel && button("Register", register), nextStep(job)],
    ];
  }

  function register() {
    const name = h("input", { required: true, maxlength: 128, autocomplete: "off" });
    const hint = "Letters, digits, '.', '_' and '-'. An existing model gets a new version.";
    return ask({
      title: "Register this model",
      body: field("Model name", name, hint),
      confirm: "Register it",
      async submit() {
        const version = await post(`${modelPath(name.value.trim())}/versions`, { job: job.id });
        goTo(`#/models/${version.name}`);
      },
    });
  }

  function buttons() {
    if (!hasEnded(job)) return hasRole("member") && endingButtons();
    if (job.state === "succeeded") return outputButtons();
    return mayBeResumed() && resumeButton();
  }

  function draw() {
    update(heading, titleBlock(job), h("div", { class: "actions" }, buttons()));
  }

  async function refresh(latest, signal) {
    job = latest;
    draw();
    if (!mayBeResumed()) return;
    const checkpoints = await get(`${jobPath(job.id)}/checkpoints`, { limit: 1 }, signal);
    hasCheckpoint = checkpoints.items.length > 0;
    draw();
  }

  return { element: h("div", {}, heading), refresh };
}

function titleBlock(job) {
  const children = `#/jobs${queryString({ parent_id: job.id })}`;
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
      job.kind === "evaluate" && modelLink(job.spec.model),
      labelChips(job.labels),
    ),
  );
}

/** A link to the job or the registered model that `reference` names. A model file has no page. */
function modelLink(reference) {
  const [, jobId, name] = reference.match(/^(job_\w+)|^model:\/\/([\w.-]+)/) ?? [];
  return (
    (jobId || name) && h("a", { href: jobId ? `#/jobs/${jobId}` : `#/models/${name}` }, "Its model")
  );
}
