// The dashboard's entry point and router: shows the page that the URL's fragment names.

import { apiKey } from "./api.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { signInPage } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { clearProblems } from "./problems.js";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let pageController = new AbortController();

/**
 * Replace the current page with the one that `build(pageSignal)` returns. `pageSignal` is an
 * AbortSignal that fires when the user leaves that page, so that its polls and charts can stop.
 */
function show(build) {
  pageController.abort();
  pageController = new AbortController();
  clearProblems();
  signOut.hidden = !apiKey.get();
  main.replaceChildren(build(pageController.signal));
}

function route() {
  const [, section, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/);
  const isWorkers = section === "workers";
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.hash === (isWorkers ? "#/workers" : "#/jobs") ? "page" : null;
  }
  if (isWorkers) show(workersPage);
  else if (id) show((pageSignal) => jobPage(id, pageSignal));
  else show((pageSignal) => jobsPage(new URLSearchParams(query), pageSignal));
}

function navigate() {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", navigate);
addEventListener("key-needed", ({ detail }) => {
  const keyError = apiKey.get() ? detail : null;
  apiKey.forget();
  show(() => signInPage(keyError, navigate));
  main.querySelector("input").focus();
});
signOut.onclick = () => {
  apiKey.forget();
  navigate();
};
document.getElementById("skip").onclick = () => main.focus();
route();
