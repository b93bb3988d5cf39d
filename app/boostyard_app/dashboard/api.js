// Calls to the public API. Paths are relative, so a proxy may put the service under a prefix.

const STORAGE_KEY = "boostyard-api-key";
const MAX_PAGE_SIZE = 1000;
const BLOB_LIFETIME_MS = 60_000;

/** The user's API key. It is kept in session storage, so it lasts until the tab is closed. */
export const apiKey = {
  get: () => sessionStorage.getItem(STORAGE_KEY),
  set: (key) => sessionStorage.setItem(STORAGE_KEY, key),
  forget: () => sessionStorage.removeItem(STORAGE_KEY),
};

/** A failed request. `status` is the HTTP status, or 0 if the service did not respond. */
export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get isRetryable() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;

export async function get(path, query, signal) {
  return (await send(path, query, { signal })).json();
}

export async function post(path) {
  return (await send(path, {}, { method: "POST" })).json();
}

/** Return the items of every page of a paginated list. */
export async function getAll(path, signal) {
  return follow(path)(signal);
}

/**
 * Follow a paginated list that is only ever appended to. Return a function that, on each call,
 * fetches the items that no earlier call returned.
 */
export function follow(path, query = {}) {
  // The last page has no `next_cursor` to continue from, so the next call fetches that page again
  // and skips the items that were already seen.
  let lastPage = { cursor: null, seen: 0 };
  return async (signal) => {
    const items = [];
    let { cursor, seen } = lastPage;
    for (;;) {
      const page = await get(path, { ...query, cursor, limit: MAX_PAGE_SIZE }, signal);
      items.push(...page.items.slice(seen));
      if (!page.next_cursor) {
        lastPage = { cursor, seen: page.items.length };
        return items;
      }
      cursor = page.next_cursor;
      seen = 0;
    }
  };
}

/** Save a response as a file. It is fetched here because a plain link cannot send the API key. */
export async function download(path, query, fileName) {
  const response = await send(path, query);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_LIFETIME_MS);
}

/** Show a response in a new tab. It is fetched here for the same reason as a download. */
export async function openInTab(path, query) {
  // A browser allows a new tab only just after a click, so the tab is opened before the wait.
  const tab = window.open();
  if (!tab) throw new Error("The browser blocked the new tab. Download the file instead.");
  try {
    const response = await send(path, query);
    tab.opener = null;
    // The URL is never revoked, so that the tab can be reloaded and saved.
    tab.location = URL.createObjectURL(await response.blob());
  } catch (error) {
    tab.close();
    throw error;
  }
}

/** Build a query string. An array becomes a repeated parameter, and empty values are left out. */
export function queryString(query) {
  const pairs = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined && value !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

async function send(path, query, options) {
  const key = apiKey.get();
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  let response;
  try {
    response = await fetch(`v1/${path}${queryString(query)}`, { ...options, headers });
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(0, "The service does not answer.");
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => null); // A proxy's error may not be JSON.
  throw new ApiError(response.status, problem?.detail ?? `The answer was HTTP ${response.status}.`);
}
