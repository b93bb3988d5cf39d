// The dashboard's pages, by the first part of the URL's fragment, as in `#/models/churn`.
//
// list, one: the page without and with a second part. Each is called with `{id, params, signal}`,
//            where `signal` fires when the user leaves the page, and returns an element.
// title:     the text of the section's link in the masthead, if it has one.
// role:      the lowest role that may open the section.
// under:     the section whose link is marked instead.

import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { newJobPage } from "./pages/new-job.js";
import { poolsPage } from "./pages/pools.js";
import { webhookPage, webhooksPage } from "./pages/webhooks.js";
import { workersPage } from "./pages/workers.js";

export const SECTIONS = new Map([
  ["jobs", { title: "Jobs", role: "viewer", list: jobsPage, one: jobPage }],
  ["new", { under: "jobs", role: "member", list: newJobPage }],
  ["compare", { under: "jobs", role: "viewer", list: comparePage }],
  ["models", { title: "Models", role: "viewer", list: modelsPage, one: modelPage }],
  ["workers", { title: "Workers", role: "viewer", list: workersPage }],
  ["pools", { title: "Pools", role: "viewer", list: poolsPage }],
  ["webhooks", { title: "Webhooks", role: "admin", list: webhooksPage, one: webhookPage }],
]);
