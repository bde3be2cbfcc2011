/** @file Which samples a page's charts draw. */

/** @import { View } from "./app.js" */
/** @import { History } from "./schema.js" */
import { thin } from "./series.js";

export const READ_BYTES = "weir_read_bytes_total";
export const STEP = "weir_step_duration_seconds";
export const JOB_VALUE = "weir_job_value";
/** A job is at work while one of these changes. */
export const ACTIVITY = [READ_BYTES, `${STEP}_count`, JOB_VALUE, "weir_origin_requests_total"];

/** Bytes are counted a block at a time, so finer steps would show little but that. */
const MAX_STEPS = 64;

/**
 * The indexes of the samples around the job's work, so that idle time does not squeeze a finished job.
 * @param {History} history
 */
export function activeStretch({ times_ms: times, series }) {
  const signs = series.filter(({ name }) => ACTIVITY.includes(name));
  const active = times
    .slice(1)
    .map((_, i) => signs.some(({ values }) => (values[i] ?? 0) !== (values[i + 1] ?? 0)));
  return [Math.max(active.indexOf(true), 0), active.lastIndexOf(true) + 1];
}

/**
 * The samples to draw, and their axis in seconds on the job's clock.
 * @param {View<unknown>} view
 * @param {number[]} whole The indexes of the first and the last sample of the whole run.
 */
export function frame({ snapshots, history, rangeSeconds }, whole = activeStretch(history)) {
  const { times_ms: times } = history;
  const isWhole = rangeSeconds === Infinity;
  const [startMs, endMs] = isWhole
    ? whole.map((index) => times[index])
    : [Math.max(snapshots.time_ms - rangeSeconds * 1000, snapshots.started_ms), snapshots.time_ms];
  const first = times.findLastIndex((ms) => ms <= startMs);
  // A power of two, so that the steps stand still while the run grows.
  const stepMs = 2 ** Math.ceil(Math.log2(Math.max((endMs - startMs) / MAX_STEPS, 1)));
  const shown = thin(history, Math.max(first, 0), Math.min(whole[1], times.length - 1), stepMs);
  /** @param {number} ms */
  const clock = (ms) => (ms - snapshots.started_ms) / 1000;
  const span = /** @type {[number, number]} */ ([clock(startMs), clock(endMs)]);
  return { shown, axis: { times: shown.times_ms.map(clock), span } };
}
