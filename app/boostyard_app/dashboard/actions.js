// Buttons and dialogs that call the API.

import { h, update } from "./dom.js";
import { asksForKey, clearProblem, report } from "./problems.js";

/** Makes the buttons of one part of a page. `redraw` is called when one becomes busy or free. */
export function actionButtons(redraw, pageSignal) {
  const pending = new Set();

  /**
   * A button that runs `action`, and ignores further clicks until the action has finished. `key`
   * tells apart buttons that have the same text.
   */
  return function button(text, action, { style, key = text, label } = {}) {
    async function onclick() {
      if (pending.has(key)) return;
      pending.add(key);
      clearProblem("action");
      redraw();
      try {
        await action();
      } catch (error) {
        // This is shown on any page, because a download goes on after the user has left this one.
        report("action", error, `“${text}” failed. `);
      }
      pending.delete(key);
      if (!pageSignal.aborted) redraw();
    }
    // Use `aria-disabled`, because the `disabled` attribute would take the focus off the button.
    const state = { "aria-disabled": pending.has(key) && "true", "aria-label": label };
    return h("button", { type: "button", class: style, "data-key": key, onclick, ...state }, text);
  };
}

export const field = (title, control, hint) =>
  h(
    "div",
    { class: "entry" },
    h("label", { class: "field" }, title, control),
    hint && hintOf(hint),
  );

export const hintOf = (...children) => h("p", { class: "hint" }, children);
export const errorNotice = (error) => h("p", { class: "notice bad" }, h("span", {}, error.message));

/**
 * Make `form` run `submit`, once at a time. A failure is shown in the returned element, as
 * `explain(error)` describes it, and leaves the user's entries as they are.
 */
export function handleSubmit(form, submit, explain = errorNotice) {
  const problem = h("div", { class: "form-problem", role: "alert" });
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    update(problem);
    try {
      await submit();
    } catch (error) {
      if (asksForKey(error)) return;
      if (form.isConnected) update(problem, explain(error));
      else report("action", error); // The user closed the form while it was waiting.
    } finally {
      form.ariaBusy = null;
    }
  };
  return problem;
}

/**
 * Show a form in a modal dialog, which stays open until `submit` succeeds or the user closes it.
 * `confirm` and `dismiss` are the texts of its buttons. Resolves once the dialog has closed.
 */
export function ask({
  title,
  body,
  confirm,
  dismiss = "Close",
  style = "primary",
  submit,
  explain,
}) {
  const form = h("form");
  const dialog = h("dialog", { class: "card", "aria-label": title }, form);
  const problem = handleSubmit(form, () => submit().then(() => dialog.close()), explain);
  const buttons = [
    h("button", { type: "button", onclick: () => dialog.close() }, dismiss),
    h("button", { class: style }, confirm),
  ];
  update(form, h("h2", {}, title), body, problem, h("div", { class: "actions" }, buttons));
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve();
    };
  });
}
