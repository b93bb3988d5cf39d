// The page that asks for an API key. It is shown when the API responds with 401.

import { apiKey } from "../api/requests.js";
import { h } from "../dom.js";
import { setTitle } from "../widgets.js";

/** Build the sign-in form. `keyError` says why the previous key was rejected, if one was tried. */
export function signInPage(keyError, onSignedIn) {
  setTitle("Sign in");
  const key = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*", // The key's HTTP header can carry only printable ASCII.
    title: "A key is ASCII, with no spaces.",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    apiKey.set(key.value.trim());
    onSignedIn();
  };
  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, "Sign in"),
    h(
      "p",
      { class: "muted" },
      "This service needs an API key. It is kept until you close the tab.",
    ),
    keyError && h("p", { class: "notice bad", role: "alert" }, keyError),
    h("label", { class: "field" }, "API key", key),
    h("button", { class: "primary" }, "Sign in"),
  );
}
