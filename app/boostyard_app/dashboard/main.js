// The dashboard's entry point: learns who is signed in, and shows the page that the URL names.

import { get } from "./api/calls.js";
import { apiKey } from "./api/requests.js";
import { h, update } from "./dom.js";
import { signInPage } from "./pages/sign-in.js";
import { restorePlace } from "./place.js";
import { poll } from "./poll.js";
import { clearWhere } from "./problems.js";
import { SECTIONS } from "./routes.js";
import { hasRole, session } from "./session.js";
import { empty, setTitle } from "./widgets.js";

const IDENTITY_POLL_MS = 3000;
const main = document.querySelector("main");
let pageController = new AbortController();
let sessionController = new AbortController();

/** Replace the page with the one that `build(signal)` returns. `signal` fires when it is left. */
function show(build) {
  pageController.abort();
  pageController = new AbortController();
  clearWhere((_, source) => source !== "identity" && source !== "slow");
  main.replaceChildren(build(pageController.signal));
}

function route() {
  if (!session.identity) return;
  const [, given, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/);
  const name = given || "jobs";
  const section = SECTIONS.get(name);
  const page = id ? section?.one : section?.list;
  drawMasthead(section?.under ?? name);
  show((signal) => {
    if (!page) return refusal("No such page", "The dashboard has no page at this address.");
    if (!hasRole(section.role)) {
      return refusal(
        "Not allowed",
        `This page needs a key with the role ${section.role} or above.`,
      );
    }
    return page({ id, params: new URLSearchParams(query), signal });
  });
  restorePlace();
}

function refusal(title, message) {
  setTitle(title);
  return h(
    "div",
    { class: "page" },
    h("h1", {}, title),
    h("div", { class: "card" }, empty(message)),
  );
}

function drawMasthead(current) {
  const links = [...SECTIONS]
    .filter(([, { title, role }]) => title && hasRole(role))
    .map(([name, { title }]) =>
      h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, title),
    );
  update(document.querySelector(".masthead nav"), links, h("a", { href: "docs" }, "API"));

  const { identity } = session;
  update(
    document.getElementById("identity"),
    identity &&
      h(
        "span",
        { title: "Your project and role" },
        h("b", {}, identity.project),
        " · ",
        identity.role,
      ),
    apiKey.get() && h("button", { type: "button", onclick: signOut }, "Sign out"),
  );
}

function endSession() {
  sessionController.abort();
  sessionController = new AbortController();
  session.identity = null;
  drawMasthead();
  clearWhere(() => true);
}

/**
 * Ask who is signed in, now and for as long as the dashboard is open. So even a page that has
 * nothing left to fetch notices a revoked key, an outage, and the end of an outage.
 */
function startSession() {
  endSession();
  show(() => empty("Loading…"));
  async function refresh(signal) {
    const identity = await get("me", {}, signal);
    if (JSON.stringify(identity) !== JSON.stringify(session.identity)) {
      session.identity = identity;
      route();
    }
    return true;
  }
  poll(refresh, sessionController.signal, IDENTITY_POLL_MS, {
    source: "identity",
    isEndless: true,
  });
}

function signOut() {
  apiKey.forget();
  startSession();
}

addEventListener("hashchange", () => {
  if (!session.identity) return;
  route();
  main.focus({ preventScroll: true });
});
addEventListener("key-needed", ({ detail }) => {
  // Several requests may be refused at once, and the first one's form must stay.
  if (main.querySelector(".sign-in")) return;
  const keyError = apiKey.get() ? detail : null;
  apiKey.forget();
  endSession();
  show(() => signInPage(keyError, startSession));
  main.querySelector("input").focus();
});
document.getElementById("skip").onclick = () => main.focus();
startSession();
