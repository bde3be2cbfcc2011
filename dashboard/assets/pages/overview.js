/** @file The first page: throughput by source, hit ratio, the job's own figures, cache use and op times. */

/** @import { CacheSnapshot, OpTime, RuntimeSnapshot, Tier } from "../api.js" */
/** @import { Page, View } from "../app.js" */
import { byteCeiling, Chart } from "../chart.js";
import { fill, html } from "../dom.js";
import { Figures, JOB_VALUE } from "../figures.js";
import { bytes, count, duration, elapsed, percent, rate, UNKNOWN } from "../format.js";
import { rates, sum, thin } from "../series.js";
import { card, empty, facts, key, meter, table, tile } from "../widgets.js";

const READ_BYTES = "weir_read_bytes_total";
/** @type {Tier[]} */
const TIERS = ["origin", "shared", "disk", "memory"];
const LISTED_OPS = 10;
/** Bytes are counted a block at a time, so finer steps would show little but that. */
const MAX_STEPS = 64;

/** @type {Page} */
export const overview = { id: "overview", title: "Overview", metrics: [READ_BYTES, JOB_VALUE], mount };

/** @param {HTMLElement} root */
function mount(root) {
  const emptyText = "No reads in this time range.";
  const throughput = new Chart({
    label: "Throughput by source",
    emptyText,
    format: rate,
    ceiling: byteCeiling,
  });
  const hitRatio = new Chart({ label: "Hit ratio", emptyText, format: percent, ceiling: () => 1 });
  const tiles = Array.from({ length: 4 }, () => html("section", "card"));
  const [legend, cacheUse, ops] = [html("div", "legend"), html("div"), html("div")];
  const figures = new Figures();
  const cards = [
    figures.element,
    card("Throughput by source", "half", legend, throughput.element),
    card("Hit ratio", "half", "Share of bytes that a cache supplied", hitRatio.element),
    card("Cache", "half", "Since the start", cacheUse),
    card("Op times", "half", "Since the start, over all threads", ops),
  ];
  root.replaceChildren(html("div", "grid", ...tiles, ...cards));

  return (/** @type {View} */ view) => {
    const caches = view.snapshots.sources.filter((source) => source.kind === "cache");
    const runtimes = view.snapshots.sources.filter((source) => source.kind === "runtime");
    const { times, span, layers, hits, shown } = plotReads(view);
    figures.show(view.history, shown, { times, span });
    throughput.show({ times, span, layers });
    hitRatio.show({ times, span, layers: [{ label: "hits", tone: "accent", values: hits }] });
    fill(legend, ...layers.map(({ label, tone }) => key(label, tone)));

    const contents = [throughputTile(view), hitTile(caches), memoryTile(caches), recordTile(runtimes)];
    for (const [index, element] of tiles.entries()) fill(element, ...contents[index]);
    fill(cacheUse, ...(caches.length ? caches.map(describeCache) : [empty("This job has no cache.")]));
    fill(ops, opTable(runtimes));
  };
}

/**
 * The whole run lasts from its first read or report to its last, so that idle time does not squeeze a
 * finished job.
 * @param {View} view
 */
function plotReads({ snapshots, history, rangeSeconds }) {
  const { times_ms: times } = history;
  const reports = history.series.filter(({ name }) => name === JOB_VALUE);
  const active = rates(history, READ_BYTES).map(
    (value, step) => value > 0 || reports.some(({ values }) => values[step] !== values[step + 1]),
  );
  const last = active.lastIndexOf(true) + 1;
  const [startMs, endMs] =
    rangeSeconds === Infinity
      ? [times[Math.max(active.indexOf(true), 0)], times[last]]
      : [Math.max(snapshots.time_ms - rangeSeconds * 1000, snapshots.started_ms), snapshots.time_ms];
  const first = times.findLastIndex((ms) => ms <= startMs);
  // A power of two, so that the steps stand still while the run grows.
  const stepMs = 2 ** Math.ceil(Math.log2(Math.max((endMs - startMs) / MAX_STEPS, 1)));
  const shown = thin(history, first, last, stepMs);
  /** @param {number} ms */
  const clock = (ms) => (ms - snapshots.started_ms) / 1000;

  const all = TIERS.map((tier) => ({
    label: tier,
    tone: tier,
    values: rates(shown, READ_BYTES, { source: tier }),
  }));
  const totals = rates(shown, READ_BYTES);
  const misses = rates(shown, READ_BYTES, { source: "origin" });
  return {
    shown,
    times: shown.times_ms.map(clock),
    span: /** @type {[number, number]} */ ([clock(startMs), clock(endMs)]),
    layers: all.filter(({ values }) => values.some((value) => value > 0)),
    totals,
    hits: totals.map((total, step) => 1 - misses[step] / total),
  };
}

/** @param {View} view */
function throughputTile(view) {
  const { snapshots, history } = view;
  const speeds = rates(history, READ_BYTES);
  const last = speeds.findLastIndex((value) => value > 0);
  if (last < 0) return tile("Throughput", UNKNOWN, "Nothing read yet");
  const peak = rate(Math.max(speeds[last], ...plotReads({ ...view, rangeSeconds: Infinity }).totals));
  const idleMs = snapshots.time_ms - history.times_ms[last + 1];
  return idleMs > Math.max(2 * snapshots.sample_interval_ms, 1000)
    ? tile("Peak throughput", peak, `Idle for ${elapsed(Math.floor(idleMs / 1000))}`)
    : tile("Throughput", rate(speeds[last]), `Peak ${peak}`);
}

/** @param {CacheSnapshot[]} caches */
function hitTile(caches) {
  const total = sum(caches.flatMap((cache) => Object.values(cache.read_bytes)));
  const hits = total - sum(caches.map((cache) => cache.read_bytes.origin));
  return tile(
    "Hit ratio",
    percent(hits / total),
    total ? `${bytes(hits)} of ${bytes(total)} read` : "Nothing read yet",
  );
}

/** @param {CacheSnapshot[]} caches */
function memoryTile(caches) {
  if (!caches.length) return tile("Cache use", UNKNOWN, "No cache");
  const used = sum(caches.map(({ memory }) => memory.used_bytes));
  const capacity = sum(caches.map(({ memory }) => memory.capacity_bytes));
  return tile("Cache use", bytes(used), `of ${bytes(capacity)} of memory`);
}

/** @param {RuntimeSnapshot[]} runtimes */
function recordTile(runtimes) {
  if (!runtimes.length) return tile("Records", UNKNOWN, "No input pipeline");
  const waited = duration(sum(runtimes.map((runtime) => runtime.input_wait_seconds)));
  return tile(
    "Records",
    count(sum(runtimes.map((runtime) => runtime.records))),
    `${waited} spent waiting for input`,
  );
}

/** @param {CacheSnapshot} cache */
function describeCache(cache) {
  const { used_bytes: used, capacity_bytes: capacity } = cache.memory;
  const pairs = [
    ["Handed to readers", bytes(sum(Object.values(cache.read_bytes)))],
    ["Downloaded from the origin", bytes(cache.origin_bytes)],
    ["Requests to the origin", count(cache.origin_requests)],
    ["Block size and eviction", `${bytes(cache.block_size)}, ${cache.eviction}`],
  ];
  if (cache.uncacheable_bytes)
    pairs.push(["Not cached, for lack of a strong ETag", bytes(cache.uncacheable_bytes)]);
  const use = html("span", "", `${bytes(used)} of ${bytes(capacity)} (${percent(used / capacity)})`);
  const heading = html("div", "pair", `Memory of “${cache.name}”`, use);
  return html("div", "stack", heading, meter(used / capacity), facts(pairs));
}

/** @param {RuntimeSnapshot[]} runtimes */
function opTable(runtimes) {
  const ops = [
    ...Map.groupBy(
      runtimes.flatMap((runtime) => runtime.ops),
      (op) => op.name,
    ),
  ]
    .map(([name, same]) => merge(name, same))
    .sort((a, b) => b.seconds - a.seconds);
  if (!ops.length) return empty("No op has run yet.");
  if (ops.length > LISTED_OPS) {
    const rest = ops.splice(LISTED_OPS - 1);
    ops.push(merge(`${rest.length} others`, rest));
  }
  const total = sum(ops.map((op) => op.seconds));
  const rows = ops.map((op) => [
    op.errors ? `${op.name} (${count(op.errors)} failed)` : op.name,
    count(op.count),
    duration(op.seconds / op.count),
    duration(op.seconds),
    meter(op.seconds / total),
  ]);
  return table(["Op", "Calls", "Mean", "Total", "Share"], rows);
}

/**
 * @param {string} name
 * @param {OpTime[]} ops
 * @returns {OpTime}
 */
function merge(name, ops) {
  /** @param {"count" | "errors" | "seconds"} field */
  const total = (field) => sum(ops.map((op) => op[field]));
  return { name, count: total("count"), errors: total("errors"), seconds: total("seconds") };
}
