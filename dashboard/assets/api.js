/** @file The client of the JSON API. In a report, it answers from the data in the page. */

/** @import { Command, Diagnosis, FilePage, History, Job, MetricPage, Report, Snapshots } from "./schema.js" */
import { join } from "./series.js";

/** @typedef {{search: string, after: string, limit: number}} Query */

const TIMEOUT_MS = 5000;
/** The server thins old samples, so a history that only grew would outgrow the server's. */
const WHOLE_HISTORY_EVERY_MS = 60_000;
const SAVED_JOBS_EVERY_MS = 60_000;

/** @type {{metrics: string, history: History, wholeAt: number} | undefined} What `fetchHistory` last gave. */
let held;

/** @type {Report | null} What a report holds; null on a live page. */
export const report = JSON.parse(document.getElementById("report")?.textContent ?? "null");

/** The server answered, but not with what was asked for. */
export class Refused extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options = {}) {
  // Relative, so that it works under a proxy's prefix. `fetch` refuses a base with a password in it.
  const url = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const reply = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) {
    const body = await reply.json().catch(() => ({}));
    throw new Refused(body.error ?? `status ${reply.status}`);
  }
  return reply;
}

/**
 * @param {string} path
 * @param {Record<string, string | number>} parameters
 */
async function get(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, `${value}`]));
  return (await send(query.size ? `${path}?${query}` : path)).json();
}

/** @returns {Promise<Snapshots>} */
export async function fetchSnapshots() {
  return report?.snapshots ?? get("snapshots");
}

/** @returns {Promise<Diagnosis>} */
export async function fetchDiagnosis() {
  return report?.diagnosis ?? get("diagnosis");
}

/** @returns {Promise<Job[]>} */
export async function fetchJobs() {
  return report?.jobs ?? (await get("jobs")).jobs;
}

/** @type {{jobs: Job[], at: number} | undefined} */
let saved;

/** @returns {Promise<Job[]>} Those that have ended on this user's nodes, earlier ones included. */
export async function fetchSavedJobs() {
  if (report) return [];
  if (!saved || performance.now() - saved.at > SAVED_JOBS_EVERY_MS) {
    saved = { jobs: (await get("jobs/saved")).jobs, at: performance.now() };
  }
  return saved.jobs;
}

/**
 * Asks only for the samples that the last call did not get, where it can.
 * @param {string[]} names
 * @returns {Promise<History>}
 */
export async function fetchHistory(names) {
  if (report) {
    return { ...report.history, series: report.history.series.filter(({ name }) => names.includes(name)) };
  }
  const [metrics, now, before] = [names.join(), performance.now(), held];
  // The last sample is not final: while the job is idle, each new one replaces it.
  const fromMs = before?.history.times_ms.at(-2);
  if (fromMs && before?.metrics === metrics && now - before.wholeAt < WHOLE_HISTORY_EVERY_MS) {
    const history = join(before.history, await get("history", { metrics, after_ms: fromMs - 1 }));
    if (history) {
      held = { ...before, history };
      return history;
    }
  }
  const history = await get("history", { metrics });
  held = { metrics, history, wholeAt: now };
  return history;
}

/**
 * Those whose name or help holds the search, by name.
 * @param {Query} query
 * @returns {Promise<MetricPage>}
 */
export async function fetchMetrics(query) {
  if (!report) return get("metrics", query);
  const found = report.metrics.filter(({ name, help }) => [name, help].some(finder(query.search)));
  const [metrics, next] = cut(found, ({ name }) => name, query);
  return { metrics, next };
}

/**
 * Starting just before the name skips the metrics that only mention it.
 * @param {string} name
 */
export async function fetchMetric(name) {
  const { metrics } = await fetchMetrics({ search: name, after: name.slice(0, -1), limit: 10 });
  return metrics.find((metric) => metric.name === name);
}

/**
 * @param {string} source
 * @param {Query} query
 * @returns {Promise<FilePage>}
 */
export async function fetchFiles(source, query) {
  if (!report) return get(`sources/${encodeURIComponent(source)}/query`, query);
  const found = (report.files[source]?.files ?? []).filter(({ url }) => finder(query.search)(url));
  const [files, next] = cut(found, ({ url }) => url, query);
  return { files, next, total: found.length };
}

/**
 * @param {string} source
 * @param {Command} command
 */
export async function sendCommand(source, command) {
  await send(`sources/${encodeURIComponent(source)}/command`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(command),
  });
}

/**
 * Finds as the server does: the words in their order, whatever their letter case and accents.
 * @param {string} typed
 */
function finder(typed) {
  const fold = (/** @type {string} */ text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const words = fold(typed).split(/[\s*]+/);
  return (/** @type {string} */ text) => {
    let [folded, from] = [fold(text), 0];
    return words.every((word) => {
      const at = folded.indexOf(word, from);
      from = at + word.length;
      return at >= 0;
    });
  };
}

/**
 * One page of sorted rows, and the `after` of the next.
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {Query} query
 * @returns {[T[], string | null]}
 */
function cut(rows, keyOf, { after, limit }) {
  const rest = rows.filter((row) => keyOf(row) > after);
  return [rest.slice(0, limit), rest.length > limit ? keyOf(rest[limit - 1]) : null];
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refused) return `The server refused: ${error.message}.`;
  return "The job does not answer; it may have ended.";
}
