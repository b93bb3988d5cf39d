// The calls that send and receive JSON.

import { newIdempotencyKey, send, SILENCE_MS, textOf } from "./requests.js";

export const MAX_PAGE_SIZE = 1000;

export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
export const modelPath = (name) => `models/${encodeURIComponent(name)}`;
export const webhookPath = (id) => `webhooks/${encodeURIComponent(id)}`;

export async function get(path, query, signal) {
  const { chunks } = await send(path, { query, signal, silenceMs: SILENCE_MS.read });
  return JSON.parse(textOf(chunks));
}

export const post = (path, body, idempotencyKey) => write("POST", path, body, idempotencyKey);
export const put = (path, body) => write("PUT", path, body);

/** The idempotency key of each request that the service may or may not have carried out. */
const unsettledKeys = new Map();

/**
 * Send a request that changes something. If its answer is lost and the user repeats it, it has the
 * same idempotency key, so the service does not make a second job or version.
 */
async function write(method, path, json, idempotencyKey) {
  const body = JSON.stringify(json);
  const request = `${method} ${path} ${body}`;
  const key = idempotencyKey ?? unsettledKeys.get(request) ?? newIdempotencyKey();
  const headers = { "Idempotency-Key": key, ...(body && { "Content-Type": "application/json" }) };
  // A refusal keeps the key too, because it says nothing about an earlier try that got no answer.
  unsettledKeys.set(request, key);
  const { chunks } = await send(path, { method, body, headers, silenceMs: SILENCE_MS.write });
  const answer = JSON.parse(textOf(chunks));
  unsettledKeys.delete(request);
  return answer;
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
