/** @file The client of the JSON API, and its types. */

/**
 * @typedef {"memory" | "disk" | "shared" | "origin"} Tier
 *
 * @typedef {object} CacheSnapshot
 * @property {"cache"} kind
 * @property {string} name
 * @property {number} block_size
 * @property {string} eviction
 * @property {{used_bytes: number, capacity_bytes: number}} memory
 * @property {Record<Tier, number>} read_bytes
 * @property {number} origin_bytes
 * @property {number} origin_requests
 * @property {number} uncacheable_bytes
 *
 * @typedef {{name: string, count: number, errors: number, seconds: number}} OpTime
 *
 * @typedef {object} RuntimeSnapshot
 * @property {"runtime"} kind
 * @property {string} name
 * @property {OpTime[]} ops
 * @property {number} records
 * @property {number} record_bytes
 * @property {number} input_wait_seconds
 *
 * @typedef {object} Snapshots
 * @property {string} version
 * @property {number} started_ms
 * @property {number} time_ms
 * @property {number} sample_interval_ms
 * @property {(CacheSnapshot | RuntimeSnapshot)[]} sources
 *
 * @typedef {{name: string, labels: Record<string, string>, values: (number | null)[]}} Series
 * @typedef {{times_ms: number[], series: Series[]}} History
 */

const TIMEOUT_MS = 5000;

/** The server answered, but not with what was asked for. */
export class Refused extends Error {}

/**
 * @param {string} path
 * @returns {Promise<unknown>}
 */
async function get(path) {
  // Relative, so that it works under a proxy's prefix. `fetch` refuses a base with a password in it.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) {
    const body = await reply.json().catch(() => ({}));
    throw new Refused(body.error ?? `status ${reply.status}`);
  }
  return reply.json();
}

/** @returns {Promise<Snapshots>} */
export function fetchSnapshots() {
  return /** @type {Promise<Snapshots>} */ (get("snapshots"));
}

/**
 * @param {string[]} metrics
 * @returns {Promise<History>}
 */
export function fetchHistory(metrics) {
  return /** @type {Promise<History>} */ (get(`history?${new URLSearchParams({ metrics: metrics.join() })}`));
}
