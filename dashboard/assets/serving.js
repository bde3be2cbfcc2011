/** @file The card of a model server: each model's versions, and the requests for their signatures. */

/** @import { ServedModel, ServedVersion, Snapshots } from "./schema.js" */
import { html } from "./dom.js";
import { count, duration, UNKNOWN } from "./format.js";
import { badge, card, given, table } from "./widgets.js";

const HEADINGS = ["Signature", "Version", "Requests", "Failed", "Median", "99%", "In a run", "Queued"];

/** @param {Snapshots} snapshots */
export function servingCards({ sources }) {
  return sources.flatMap((source) => (source.kind === "serving" ? source.served : [])).map(modelCard);
}

/** @param {ServedModel} model */
function modelCard({ name, url, error, versions }) {
  const problems = [
    ...(error ? [problem("No new versions", error)] : []),
    ...versions.flatMap(({ number, error, signatures }) => [
      ...(error ? [problem(`Version ${number} is not served`, error)] : []),
      ...signatures.flatMap((one) => (one.error ? [problem("Cannot run", `${one.name}: ${one.error}`)] : [])),
    ]),
  ];
  const body = html("div", "stack", ...problems, table(HEADINGS, versions.flatMap(rows)));
  return card(`Serving ${name}`, "full", given(url), body);
}

/**
 * @param {string} label
 * @param {string} reason
 */
function problem(label, reason) {
  return html("p", "", badge(label, "warning"), " ", given(reason));
}

/** @param {ServedVersion} version */
function rows({ number, signatures }) {
  return signatures.map((one) => [
    given(one.name),
    String(number),
    count(one.requests),
    count(one.failures),
    one.requests ? duration(one.median_seconds) : UNKNOWN,
    one.requests ? duration(one.p99_seconds) : UNKNOWN,
    one.is_batched ? (one.runs ? (one.requests / one.runs).toFixed(1) : UNKNOWN) : "Not batched",
    count(one.queued),
  ]);
}
