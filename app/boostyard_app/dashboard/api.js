// Calls to the public API. Paths are relative, so a proxy may put the service under a prefix.

const KEY_ITEM = "boostyard-api-key";
const LARGEST_PAGE = 1000;
const BLOB_LIFE_MS = 60_000;

export const apiKey = {
  get: () => sessionStorage.getItem(KEY_ITEM),
  set: (key) => sessionStorage.setItem(KEY_ITEM, key),
  forget: () => sessionStorage.removeItem(KEY_ITEM),
};

export class ApiError extends Error {
  /** `status` is 0 if the service gave no answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  get mayPass() {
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

export async function getAll(path, signal) {
  return follow(path)(signal);
}

/** For a list that only grows: returns a function that fetches the items it has not yet given. */
export function follow(path, query = {}) {
  // The last page has no cursor to go on from, so it is read again and its start is skipped.
  let lastPage = { cursor: null, seen: 0 };
  return async (signal) => {
    const items = [];
    let { cursor, seen } = lastPage;
    for (;;) {
      const page = await get(path, { ...query, cursor, limit: LARGEST_PAGE }, signal);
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

/** A plain link could not carry the key. */
export async function download(path, query, fileName) {
  const response = await send(path, query);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), BLOB_LIFE_MS);
}

/** An array repeats its name, and an empty value is left out. */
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
