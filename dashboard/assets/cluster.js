/** @file The TensorFlow servers that a job talks to. */

/** @import { History } from "./schema.js" */
import { html } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { latest, select } from "./series.js";
import { badge, card, given, table } from "./widgets.js";

const UP = "weir_cluster_peer_up";
const REQUESTS = "weir_cluster_requests_total";
const SECONDS = "weir_cluster_request_duration_seconds_sum";
const BYTES = "weir_cluster_bytes_total";
const RETRIES = "weir_cluster_retries_total";
const WAIT = "weir_cluster_wait_seconds_total";
export const CLUSTER_METRICS = [UP, REQUESTS, SECONDS, BYTES, RETRIES, WAIT];

/** @type {Record<string, string>} */
const ROLES = { eager: "Remote devices", dispatcher: "Data dispatcher", worker: "Data worker" };
const HEADINGS = [
  "Peer",
  "Role",
  "State",
  "Requests",
  "Errors",
  "Retries",
  "Latency",
  "Sent",
  "Received",
  "Waited",
];

/**
 * A card with a row for each peer, or none for a job that has no peers.
 * @param {History} history
 */
export function clusterCards(history) {
  const peers = select(history, WAIT).map(({ labels: { service, peer } }) => ({ service, peer }));
  if (!peers.length) return [];
  const rows = peers
    .sort((a, b) => `${a.service} ${a.peer}`.localeCompare(`${b.service} ${b.peer}`, "en", { numeric: true }))
    .map((labels) => row(history, labels));
  return [card("Cluster", "full", "Since the start; latency is the mean", table(HEADINGS, rows, "peers"))];
}

/**
 * @param {History} history
 * @param {{service: string, peer: string}} labels
 */
function row(history, labels) {
  /** @type {(name: string, more?: Record<string, string>) => number} */
  const total = (name, more = {}) => latest(history, name, { ...labels, ...more });
  const requests = total(REQUESTS);
  return [
    given(labels.peer),
    ROLES[labels.service] ?? labels.service,
    state(select(history, UP, labels).at(0)?.values.at(-1)),
    count(requests),
    count(requests - total(REQUESTS, { outcome: "ok" })),
    count(total(RETRIES)),
    duration(total(SECONDS) / requests),
    bytes(total(BYTES, { direction: "sent" })),
    bytes(total(BYTES, { direction: "received" })),
    duration(total(WAIT)),
  ];
}

/** @param {number | null | undefined} up A peer that the job has let go of has no value. */
function state(up) {
  if (typeof up !== "number") return html("span", "muted", "Closed");
  return up ? badge("Up", "accent") : badge("Down", "danger");
}
