// The form that a 401 leads to.

import { apiKey } from "../api.js";
import { h } from "../dom.js";
import { setTitle } from "../widgets.js";

/** `refusal` says why the last key was turned down, if one was tried. */
export function signInPage(refusal, proceed) {
  setTitle("Sign in");
  const key = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*", // A header can carry nothing else.
    title: "A key is ASCII, with no spaces.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    apiKey.set(key.value.trim());
    proceed();
  };
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, "This service needs an API key. It is kept until you close the tab."),
    refusal && h("p", { class: "notice bad", role: "alert" }, refusal),
    h("label", { class: "field" }, "API key", key),
    h("button", { class: "primary" }, "Sign in"),
  );
}
