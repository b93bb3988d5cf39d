// Chooses the page by the address's fragment.

import { apiKey } from "./api.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { signInPage } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";
import { clearProblems } from "./problems.js";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let visit = new AbortController();

/** `build` gets a signal that fires when its page is left. */
function show(build) {
  visit.abort();
  visit = new AbortController();
  clearProblems();
  signOut.hidden = !apiKey.get();
  main.replaceChildren(build(visit.signal));
}

function route() {
  const [, section, id, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/);
  const isWorkers = section === "workers";
  for (const link of document.querySelectorAll(".masthead nav a")) {
    link.ariaCurrent = link.hash === (isWorkers ? "#/workers" : "#/jobs") ? "page" : null;
  }
  if (isWorkers) show(workersPage);
  else if (id) show((left) => jobPage(id, left));
  else show((left) => jobsPage(new URLSearchParams(query), left));
}

function navigate() {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", navigate);
addEventListener("key-needed", ({ detail }) => {
  const refusal = apiKey.get() ? detail : null;
  apiKey.forget();
  show(() => signInPage(refusal, navigate));
  main.querySelector("input").focus();
});
signOut.onclick = () => {
  apiKey.forget();
  navigate();
};
document.getElementById("skip").onclick = () => main.focus();
route();
