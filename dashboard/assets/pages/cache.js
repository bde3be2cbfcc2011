/** @file One cache: its tiers, what another size would do, why it misses, its origin and its files. */

/** @import { Page, View } from "../app.js" */
/** @import { CacheSnapshot, FilePage, History, SharedTier, Snapshots, TierUse } from "../schema.js" */
import { fetchFiles } from "../api.js";
import { Chart } from "../chart.js";
import { Curve } from "../curve.js";
import { fill, having, html } from "../dom.js";
import { Files } from "../files.js";
import { bytes, count, duration, percent, typedSize, words } from "../format.js";
import { listQuery } from "../listing.js";
import { address, parameter } from "../route.js";
import { latest, layersBy, means, sum } from "../series.js";
import { frame } from "../timeline.js";
import { PER_SECOND, SECONDS } from "../units.js";
import { badge, card, empty, facts, gauge, given, link, prose, table, tile } from "../widgets.js";

const REQUESTS = "weir_origin_requests_total";
const LATENCY = "weir_origin_request_duration_seconds";
const SHARED_WRITES = "weir_cache_shared_written_bytes_total";
const SHARED_REQUESTS = "weir_cache_shared_requests_total";
const LEASE_WAITS = "weir_cache_shared_lease_waits_total";
const KERNEL_BYTES = "weir_mount_kernel_bytes_total";
/** Room for read-ahead and the error of the estimate. Just below the size of the data, LRU hits nothing. */
const HEADROOM = 1.15;
const FILES_A_PAGE = 25;
/** @type {Record<string, [string, string]>} Each cause's label and tone. */
const MISSES = {
  first_read: ["Read for the first time", "first_reads"],
  capacity: ["Did not fit the cache", "small_cache"],
  changed: ["The file had changed", "changing_files"],
  damaged: ["The stored copy was damaged", "danger"],
  evicted: ["Had been evicted on request", "muted"],
  not_cacheable: ["The origin gives no strong validator", "uncacheable"],
};

/** @type {Page<FilePage | undefined>} */
export const cache = {
  id: "cache",
  title: "Cache",
  metrics: () => [
    REQUESTS,
    `${LATENCY}_sum`,
    `${LATENCY}_count`,
    SHARED_WRITES,
    SHARED_REQUESTS,
    LEASE_WAITS,
    KERNEL_BYTES,
  ],
  async load(snapshots) {
    const { chosen } = choose(snapshots);
    return chosen && fetchFiles(chosen.name, listQuery(FILES_A_PAGE));
  },
  mount,
};

/** @param {Snapshots} snapshots */
function choose({ sources }) {
  const all = sources.filter((source) => source.kind === "cache");
  return { all, chosen: all.find(({ name }) => name === parameter("cache")) ?? all.at(0) };
}

/** @param {HTMLElement} root */
function mount(root) {
  const emptyText = "No requests in this time range.";
  const latency = new Chart({ label: "Origin latency", emptyText });
  const requests = new Chart({ label: "Requests to the origin", emptyText });
  const [curve, files, advice] = [new Curve(), new Files(), html("p", "muted")];
  const [choice, tiles] = [html("div", "contents"), html("div", "contents")];
  const [use, misses, settings] = [html("div", "stack"), html("div", "stack"), html("div")];
  const [sharedState, sharedFacts] = [having(html("span"), { role: "status" }), html("div", "stack")];
  const shared = card("Shared tier", "full", sharedState, sharedFacts);
  const uploadList = html("div", "stack");
  const uploads = card("Uploads", "full", "In progress, and the latest that failed", uploadList);
  const body = html(
    "div",
    "contents",
    tiles,
    uploads,
    card("Tiers", "half", "In use, with bookkeeping", use, settings),
    card(
      "Predicted hit ratio by cache size",
      "half",
      "On the reads that have reached it",
      curve.element,
      advice,
    ),
    shared,
    card("Misses by cause", "full", "Bytes that readers got from the origin", misses),
    card("Origin latency", "half", "Mean time until a reply begins", latency.element),
    card("Requests to the origin", "half", requests.legend, requests.element),
    files.element,
  );
  misses.classList.add("columns");
  root.append(choice, body);

  return (/** @type {View<FilePage | undefined>} */ view) => {
    const { all, chosen } = choose(view.snapshots);
    body.hidden = !chosen;
    if (!chosen) return fill(choice, html("section", "card full", empty("This job has no cache.")));
    const links = all.map((one) =>
      link(given(one.name), address({ cache: one.name, after: "" }), one === chosen),
    );
    const switcher = having(html("nav", "segments full", ...links), { "aria-label": "Caches" });
    fill(choice, ...(all.length > 1 ? [switcher] : []));

    const tiers = tiersOf(chosen);
    fill(tiles, ...headlines(chosen, view.history));
    fill(use, ...tiers.map(([name, tier]) => tierGauge(name, tier)));
    fill(settings, describe(chosen));
    fill(misses, ...missGauges(chosen));
    uploads.hidden = chosen.uploads.length === 0;
    fill(uploadList, describeUploads(chosen));
    shared.hidden = !chosen.shared;
    if (chosen.shared) {
      fill(sharedState, chosen.shared.up ? "Up" : "Down: reads go to the origin until it is back");
      fill(sharedFacts, ...describeShared(chosen, chosen.shared, view.history));
    }
    // A slower tier keeps what the faster ones hold too, so the largest sets the reach.
    const working = tiers.filter(([name]) => name !== "shared" || chosen.shared?.up);
    // The curve's sizes are of memory, and small files take more room on disk.
    const density = Math.min(chosen.working_set_bytes / chosen.working_set_disk_bytes || 1, 1);
    const reach = Math.max(
      ...working.map(([name, tier]) => tier.capacity_bytes * (name === "disk" ? density : 1)),
    );
    curve.show(chosen.predictions, reach);
    fill(advice, ...prose(chosen.working_set_bytes > reach ? roomForAll(chosen) : ""));

    const [{ shown, axis }, labels] = [frame(view), { cache: chosen.name }];
    const values = means(shown, LATENCY, labels);
    latency.show({ ...axis, unit: SECONDS, layers: [{ label: "mean", tone: "origin", values }] });
    requests.show({ ...axis, unit: PER_SECOND, layers: layersBy(shown, REQUESTS, "outcome", labels) });
    // Only the servers know which blocks the shared tier holds.
    const mapped = tiers.map(([name]) => name).filter((name) => name !== "shared");
    if (view.extra) files.show(chosen, mapped, view.extra);
  };
}

/** @param {CacheSnapshot} snapshot */
function roomForAll({ working_set_bytes: memory, working_set_disk_bytes: disk }) {
  const [inMemory, onDisk] = [memory, disk].map((size) => typedSize(size * HEADROOM));
  return `All that has been read fits in \`--cache-memory ${inMemory}\`, or in \`--cache-disk ${onDisk}\`.`;
}

/**
 * Every field of the snapshot that has the shape of a tier, so that a new kind needs no code here.
 * @param {CacheSnapshot} snapshot
 * @returns {[string, TierUse][]}
 */
function tiersOf(snapshot) {
  const fields = /** @type {[string, any][]} */ (Object.entries(snapshot));
  const order = Object.keys(snapshot.read_bytes);
  return fields
    .filter(([, value]) => value?.used_bytes !== undefined && value.capacity_bytes !== undefined)
    .sort(([a], [b]) => order.indexOf(a) - order.indexOf(b));
}

/**
 * @param {string} name
 * @param {TierUse} tier
 */
function tierGauge(name, { used_bytes: used, capacity_bytes: capacity }) {
  if (!capacity) return gauge(words(name), used ? `${bytes(used)}, with no limit` : "Not known", 0, name);
  return gauge(
    words(name),
    `${bytes(used)} of ${bytes(capacity)} (${percent(used / capacity)})`,
    used / capacity,
    name,
  );
}

/**
 * @param {CacheSnapshot} snapshot
 * @param {History} history
 */
function headlines(snapshot, history) {
  const { name, read_bytes: read, listing_bytes: listed, origin_requests: requests } = snapshot;
  const [byKernel, fetched] = [latest(history, KERNEL_BYTES), snapshot.origin_bytes + listed];
  const [total, labels] = [sum(Object.values(read)) + byKernel, { cache: name }];
  const ofKernel = byKernel ? `, about ${bytes(byKernel)} from the kernel's cache` : "";
  const hits = total - read.origin;
  const failed = sum(
    ["denied", "throttled", "unavailable", "error"].map((outcome) =>
      latest(history, REQUESTS, { ...labels, outcome }),
    ),
  );
  const mean = latest(history, `${LATENCY}_sum`, labels) / latest(history, `${LATENCY}_count`, labels);
  return [
    tile(
      "Hit ratio",
      percent(hits / total),
      total ? `${bytes(hits)} of ${bytes(total)} read${ofKernel}` : "Nothing read yet",
    ),
    tile(
      "Bytes saved",
      bytes(Math.max(total - fetched, 0)),
      `${bytes(fetched)} downloaded${listed ? `, ${bytes(listed)} of it listings` : ""}`,
    ),
    tile("Origin requests", count(requests), failed ? `${count(failed)} failed` : "None failed"),
    tile("Mean latency", duration(mean), "Until the origin's reply begins"),
  ];
}

/** @param {CacheSnapshot} snapshot */
function describeUploads({ uploads }) {
  const rows = uploads.map(({ url, sent_bytes: sent, error }) => [
    given(url),
    error === null ? badge("Uploading", "accent") : badge("Failed", "danger"),
    error === null ? `${bytes(sent)} sent` : given(error),
  ]);
  return table(["File", "State", "Details"], rows);
}

/** @param {CacheSnapshot} snapshot */
function describe(snapshot) {
  const ttl = snapshot.stat_ttl_seconds;
  return facts([
    ["Data read, each block once", bytes(snapshot.working_set_bytes)],
    ["Read ahead in vain", bytes(snapshot.wasted_bytes)],
    ["Block size", bytes(snapshot.block_size)],
    ["Eviction", snapshot.eviction],
    ["A file's version is trusted", ttl === null ? "forever" : `for ${duration(ttl)}`],
    ...snapshot.locks.map(
      (lock) =>
        /** @type {[string, string]} */ ([
          "Lock",
          `sha256 ${lock.digest} of ${lock.folder || "several buckets"}`,
        ]),
    ),
  ]);
}

/**
 * @param {CacheSnapshot} snapshot
 * @param {SharedTier} tier
 * @param {History} history
 */
function describeShared({ name: cache, read_bytes: read }, tier, history) {
  const requests = (/** @type {string} */ outcome) => latest(history, SHARED_REQUESTS, { cache, outcome });
  const share = read.shared ? ` (${percent(read.shared / sum(Object.values(read)))} of all reads)` : "";
  const figures = facts([
    [tier.cluster ? "Cluster" : "Server", given(tier.address)],
    ["Read from it", bytes(read.shared) + share],
    ["Written to it", bytes(latest(history, SHARED_WRITES, { cache }))],
    ["Waits for another node's download", count(latest(history, LEASE_WAITS, { cache }))],
    [
      "Writes that it refused",
      count(latest(history, SHARED_REQUESTS, { cache, operation: "put", outcome: "refused" })),
    ],
    ["Requests that failed or timed out", count(requests("error") + requests("timeout"))],
  ]);
  return tier.error ? [html("p", "error", given(tier.error)), figures] : [figures];
}

/** @param {CacheSnapshot} snapshot */
function missGauges({ missed_bytes: missed }) {
  const total = sum(Object.values(missed));
  if (!total) return [empty("Nothing has missed.")];
  return Object.entries(missed)
    .filter(([, size]) => size > 0)
    .sort(([, a], [, b]) => b - a)
    .map(([cause, size]) => {
      const [label, tone] = MISSES[cause] ?? [words(cause), "muted"];
      return gauge(label, `${bytes(size)} (${percent(size / total)})`, size / total, tone);
    });
}
