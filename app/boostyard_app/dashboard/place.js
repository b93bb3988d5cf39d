// The user's place on a page, kept in the browser's history entry so that Back and reloading return
// to it. The browser cannot restore it by itself, because a page is empty until its data arrives.

const SAVE_DELAY_MS = 100;
const main = document.querySelector("main");
let saveTimer;
let restoring = new AbortController();
restoring.abort();

/** Return what `remember` stored under `name` in the current history entry. */
export const recall = (name) => history.state?.[name];

export function remember(name, value) {
  history.replaceState({ ...history.state, [name]: value }, "");
}

/** Scroll to the place that this history entry holds as soon as the page has it, or to the top. */
export function restorePlace() {
  clearTimeout(saveTimer);
  restoring.abort();
  scrollTo(0, 0);
  const place = recall("place");
  if (!place) return;
  restoring = new AbortController();
  const observer = new ResizeObserver(() => moveTo(place) && restoring.abort());
  observer.observe(main);
  const { signal } = restoring;
  signal.addEventListener("abort", () => observer.disconnect());
  for (const input of ["wheel", "keydown", "pointerdown"]) {
    addEventListener(input, () => restoring.abort(), { signal });
  }
}

// A place is measured from a row where possible, because new jobs push the older ones down.
const rows = () => [...main.querySelectorAll("[data-anchors] tbody tr")];
const topOf = (element) => element.getBoundingClientRect().top;

function savePlace(link) {
  clearTimeout(saveTimer);
  if (!restoring.signal.aborted) return;
  const row = scrollY > 0 && rows().find((each) => topOf(each) >= 0);
  const anchor = row ? { key: row.dataset.key, top: topOf(row) } : null;
  remember("place", { y: scrollY, anchor, link });
}

/** Move towards `place`, and return whether the page is complete enough to have reached it. */
function moveTo({ y, anchor, link }) {
  const row = anchor && rows().find((each) => each.dataset.key === anchor.key);
  const target = row ? scrollY + topOf(row) - anchor.top : y;
  scrollTo(0, target);
  const followed = [...main.querySelectorAll("a")].find((each) => each.hash === link);
  followed?.focus({ preventScroll: true });
  return Math.abs(scrollY - target) < 1 && (y > 0 || !link || Boolean(followed));
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  // Some browsers limit how often a page may change its history entry.
  clearTimeout(saveTimer);
  saveTimer = setTimeout(savePlace, SAVE_DELAY_MS);
});
addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link) savePlace(main.contains(link) ? link.hash : undefined);
});
