// The pages that list the project's webhooks, and one webhook's deliveries.

import { actionButtons } from "../actions.js";
import { get, post, webhookPath } from "../api/calls.js";
import { queryString } from "../api/requests.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { liveList } from "../lists.js";
import { poll } from "../poll.js";
import {
  badge,
  card,
  empty,
  folded,
  jobLink,
  muted,
  notice,
  setTitle,
  table,
  time,
} from "../widgets.js";

const POLL_MS = 2000;
const DELIVERY_STATES = ["pending", "succeeded", "failed"];

const stateOf = (webhook) => badge(webhook.enabled ? "enabled" : "disabled");
const eventChips = ({ events }) => events.map((event) => h("span", { class: "chip" }, event));

const WEBHOOK_COLUMNS = [
  {
    title: "Webhook",
    cell: ({ id, url }) => h("div", { class: "name" }, h("a", { href: `#/webhooks/${id}` }, url)),
  },
  { title: "Events", cell: (webhook) => h("div", { class: "chips" }, eventChips(webhook)) },
  { title: "State", cell: stateOf },
  { title: "Created", numeric: true, cell: (webhook) => time(webhook.created_at) },
];

export function webhooksPage({ signal }) {
  setTitle("Webhooks");
  const render = (webhooks) =>
    webhooks.length
      ? table("Webhooks", WEBHOOK_COLUMNS, webhooks, (webhook) => webhook.id)
      : empty("No webhooks yet. Add one with ", h("code", {}, "boostyard webhooks create"), ".");
  const { element } = liveList({ path: "webhooks", render, signal });
  return h("div", { class: "page" }, h("h1", {}, "Webhooks"), h("div", { class: "card" }, element));
}

export function webhookPage({ id, params, signal: pageSignal }) {
  setTitle("Deliveries");
  const path = webhookPath(id);
  const heading = h("div", { class: "page" });
  const button = actionButtons(draw, pageSignal);
  const state = DELIVERY_STATES.find((each) => each === params.get("state"));
  let webhook;

  function draw() {
    deliveries.redraw();
    if (!webhook) return;
    const enable = () => post(`${path}/enable`).then(refreshWebhook);
    const title = h(
      "div",
      {},
      h("div", { class: "title" }, h("h1", {}, webhook.url), stateOf(webhook)),
      h("div", { class: "details" }, h("code", {}, webhook.id), eventChips(webhook)),
    );
    update(
      heading,
      h(
        "div",
        { class: "heading" },
        title,
        !webhook.enabled && button("Enable", enable, { style: "primary" }),
      ),
      webhook.disabled_reason && notice("bad", webhook.disabled_reason),
    );
  }

  async function fetchWebhook(signal) {
    webhook = await get(path, {}, signal);
    draw();
    return true;
  }

  function resendCell(delivery) {
    const resend = () => post(`${path}/deliveries/${delivery.id}/resend`).then(deliveries.refresh);
    return webhook?.enabled && button("Send again", resend, { key: delivery.id });
  }

  const columns = [
    { title: "Event", cell: eventCell },
    { title: "State", cell: deliveryStateCell },
    { title: "Last try", cell: triesCell },
    { title: "Created", cell: (delivery) => time(delivery.created_at) },
    { title: "Actions", numeric: true, cell: resendCell },
  ];
  const render = (items) =>
    items.length
      ? table("Deliveries", columns, items, (delivery) => delivery.id)
      : empty(state ? `No delivery has the state ${state}.` : "No event has happened yet.");
  const deliveries = liveList({
    path: `${path}/deliveries`,
    query: () => ({ state }),
    render,
    signal: pageSignal,
  });
  const refreshWebhook = poll(fetchWebhook, pageSignal, POLL_MS);

  const filter = (value) => {
    const href = `#/webhooks/${id}${queryString({ state: value })}`;
    return h(
      "a",
      { class: "toggle", href, "aria-current": value === state && "true" },
      value ?? "all",
    );
  };
  const filters = h(
    "nav",
    { class: "chips", "aria-label": "States" },
    [undefined, ...DELIVERY_STATES].map(filter),
  );
  return h(
    "div",
    { class: "page", "data-anchors": true },
    heading,
    filters,
    card("Deliveries", deliveries.element),
  );
}

function eventCell({ id, type, body }) {
  const { data } = body;
  const subject = type.startsWith("job.")
    ? jobLink(data.id, data.name || data.id)
    : data.name && h("a", { href: `#/models/${data.name}` }, data.name);
  return [
    h("div", { class: "name" }, type),
    h("div", { class: "details" }, subject, h("code", {}, id)),
    folded("Body", h("pre", {}, JSON.stringify(body, null, 2))),
  ];
}

function deliveryStateCell({ state, next_try_at: due }) {
  return [badge(state), due && h("div", { class: "details" }, "next try ", time(due))];
}

function triesCell({ tries }) {
  if (!tries.length) return muted(format.NONE);
  const outcome = ({ status, error }) => error?.message ?? `HTTP ${status}`;
  const line = (each) => h("div", {}, muted(time(each.at), " "), outcome(each));
  return [
    outcome(tries.at(-1)),
    tries.length > 1 && folded(`${tries.length} tries`, tries.map(line)),
  ];
}
