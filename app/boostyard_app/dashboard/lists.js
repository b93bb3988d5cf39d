// A list from the API, newest first, that stays up to date and grows when the user asks for more.

import { get, MAX_PAGE_SIZE } from "./api/calls.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";
import { recall, remember } from "./place.js";
import { poll } from "./poll.js";
import { empty, muted } from "./widgets.js";

const POLL_MS = 2000;
const PAGE_SIZE = 50;
const timeOf = (item) => Date.parse(item.created_at ?? item.moved_at);

/**
 * Follow the list at `path`. `render(items)` returns its content, and `query()` its filters. How
 * far the list was loaded is kept in the history entry, so that Back shows the same rows.
 *
 * Return `{element, refresh, redraw, reset}`. Call `reset` after the filters have changed.
 */
export function liveList({ path, query = () => ({}), render, signal }) {
  const element = h("div", { "aria-busy": "true" }, empty("Loading…"));
  const memory = `loaded ${path}`;
  // `oldest` keeps the last loaded item in the list, however many newer ones push it down.
  let loaded = recall(memory) ?? { count: PAGE_SIZE };
  let items;
  let hasMore = false;

  async function fetchItems(refreshSignal) {
    const found = [];
    let cursor = null;
    do {
      const missing = loaded.count - found.length;
      const limit = missing > 0 ? Math.min(missing, MAX_PAGE_SIZE) : PAGE_SIZE;
      const page = await get(path, { ...query(), cursor, limit }, refreshSignal);
      found.push(...page.items);
      cursor = page.next_cursor;
    } while (cursor && (found.length < loaded.count || timeOf(found.at(-1)) > loaded.oldest));
    [items, hasMore] = [found, Boolean(cursor)];

    if (
      loaded.count > PAGE_SIZE &&
      items.length &&
      (items.length > loaded.count || !loaded.oldest)
    ) {
      loaded = { count: Math.max(loaded.count, items.length), oldest: timeOf(items.at(-1)) };
      remember(memory, loaded);
    }
    element.ariaBusy = null;
    redraw();
    return true;
  }

  function showMore() {
    loaded = { count: items.length + PAGE_SIZE };
    refresh();
  }

  function redraw() {
    if (!items) return;
    const more = h("button", { type: "button", onclick: showMore }, "Show more");
    const count = muted(`The newest ${format.count(items.length)}`);
    update(element, render(items), hasMore && h("div", { class: "pager" }, count, more));
  }

  function reset() {
    loaded = { count: PAGE_SIZE };
    remember(memory, loaded);
    element.ariaBusy = "true";
    refresh();
  }

  const refresh = poll(fetchItems, signal, POLL_MS, { source: path });
  return { element, refresh, redraw, reset };
}
