// Sending one request to the public API, with the user's key and a deadline. Paths are relative, so
// a proxy may put the service under a prefix.

import { clearProblem, showNotice } from "../problems.js";

const STORAGE_KEY = "boostyard-api-key";
const SLOW_MS = 3000;
const PROBE_MS = 2000;
const CONNECTIONS_PER_HOST = 6;

/** How long each kind of request may go without progress, before it is given up. */
export const SILENCE_MS = {
  read: 10_000,
  write: 20_000,
  // The service may have to pack a large model, or store a large upload, before it answers.
  transfer: 60_000,
};

/** The user's API key. It is kept in session storage, so it lasts until the tab is closed. */
export const apiKey = {
  get: () => sessionStorage.getItem(STORAGE_KEY),
  set: (key) => sessionStorage.setItem(STORAGE_KEY, key),
  forget: () => sessionStorage.removeItem(STORAGE_KEY),
};

/** A failed request. `status` is the HTTP status, or 0 if the service did not respond. */
export class ApiError extends Error {
  /** `problem` is the body of the API's error response, with its `code` and any other fields. */
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.problem = problem;
  }

  static noAnswer() {
    return new ApiError(0, { detail: "The service does not answer." });
  }

  static fromResponse(status, text) {
    let problem;
    try {
      problem = JSON.parse(text);
    } catch {
      // A proxy's error page is not JSON.
    }
    const isOurs = typeof problem?.detail === "string";
    return new ApiError(status, isOurs ? problem : { detail: `The answer was HTTP ${status}.` });
  }

  get isRetryable() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

const slowDeadlines = new Set();
let isClosingConnections = false;

/**
 * Connections usually go silent together, and each that the browser keeps for reuse would cost a
 * later request its whole deadline. So take them all at once with requests that soon give up, which
 * closes the silent ones.
 */
async function closeSilentConnections() {
  if (isClosingConnections) return;
  isClosingConnections = true;
  const probe = () =>
    fetch("healthz", { cache: "no-store", signal: AbortSignal.timeout(PROBE_MS) });
  await Promise.allSettled(Array.from({ length: CONNECTIONS_PER_HOST }, probe));
  isClosingConnections = false;
}

/**
 * A limit on a request's silence, and not on its duration, so that a large transfer goes on for as
 * long as it makes progress. `signal` fires at the limit. Well before that, the banner says that
 * the service is slow.
 */
export class Deadline {
  #controller = new AbortController();
  #timers = [];
  #limitMs;

  constructor(limitMs) {
    this.#limitMs = limitMs;
    this.signal = this.#controller.signal;
    this.noteProgress();
  }

  noteProgress() {
    this.end();
    const showSlow = () => {
      slowDeadlines.add(this);
      showNotice("slow", "warn", "The service is slow to answer. The page is still waiting.");
    };
    const giveUp = () => {
      this.#controller.abort();
      closeSilentConnections();
    };
    this.#timers = [setTimeout(showSlow, SLOW_MS), setTimeout(giveUp, this.#limitMs)];
  }

  end() {
    this.#timers.forEach(clearTimeout);
    if (slowDeadlines.delete(this) && slowDeadlines.size === 0) clearProblem("slow");
  }
}

/** Build a query string. An array becomes a repeated parameter, and empty values are left out. */
export function queryString(query) {
  const pairs = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== null && value !== undefined && value !== "");
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const urlOf = (path, query = {}) => `v1/${path}${queryString(query)}`;

export function withKey(headers) {
  const key = apiKey.get();
  return key ? { ...headers, Authorization: `Bearer ${key}` } : headers;
}

/** A random key. Browsers offer `crypto.randomUUID` only over HTTPS and on localhost. */
export function newIdempotencyKey() {
  return `dashboard-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
}

/**
 * Send a request, and return its response's `headers` and the `chunks` of its body, or throw an
 * `ApiError`. `onChunk(chunk, headers)` sees each chunk of a successful response as it arrives.
 */
export async function send(path, { query, headers = {}, silenceMs, signal, onChunk, ...options }) {
  const deadline = new Deadline(silenceMs);
  const chunks = [];
  let response;
  try {
    response = await fetch(urlOf(path, query), {
      ...options,
      headers: withKey(headers),
      // With the cache, a browser makes a request wait for an earlier one to the same URL.
      cache: "no-store",
      signal: AbortSignal.any([deadline.signal, signal].filter(Boolean)),
    });
    const reader = response.body?.getReader();
    for (let next; reader && !(next = await reader.read()).done;) {
      deadline.noteProgress();
      chunks.push(next.value);
      if (response.ok) onChunk?.(next.value, response.headers);
    }
  } catch (error) {
    throw signal?.aborted ? error : ApiError.noAnswer();
  } finally {
    deadline.end();
  }
  if (!response.ok) throw ApiError.fromResponse(response.status, textOf(chunks));
  return { headers: response.headers, chunks };
}

export function textOf(chunks) {
  const decoder = new TextDecoder();
  return chunks.map((chunk) => decoder.decode(chunk, { stream: true })).join("");
}
