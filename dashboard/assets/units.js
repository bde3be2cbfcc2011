/** @file The units of charts: how each is written, and where its axis ends. */

/** @import { Unit } from "./chart.js" */
import { bytes, duration, figure, moment, percent, rate } from "./format.js";

/** The gaps between an axis's rules. */
export const ROWS = 4;

/** @param {number} peak */
function decimalCeiling(peak) {
  if (peak === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((round) => round * unit >= peak) ?? 10) * unit;
}

/** @param {number} peak */
function byteCeiling(peak) {
  const row = Math.max(peak / ROWS, 1);
  const unit = 1024 ** Math.floor(Math.log2(row) / 10);
  const round = [1, 2, 3, 5, 10, 15, 20, 30, 50, 75, 100, 150, 200, 256, 512].find((n) => n * unit >= row);
  return (round ?? 1024) * unit * ROWS;
}

/** @type {Unit} */
export const PLAIN = { format: figure, ceiling: decimalCeiling };
/** @type {Unit} */
export const PER_SECOND = { format: (value) => `${figure(value)}/s`, ceiling: decimalCeiling };
/** @type {Unit} */
export const SECONDS = { format: duration, ceiling: decimalCeiling };
/** @type {Unit} */
export const SECONDS_PER_SECOND = { format: (value) => `${duration(value)}/s`, ceiling: decimalCeiling };
/** @type {Unit} */
export const BYTES = { format: bytes, ceiling: byteCeiling };
/** @type {Unit} */
export const BYTES_PER_SECOND = { format: rate, ceiling: byteCeiling };
/** @type {Unit} */
export const SHARE = { format: percent, ceiling: () => 1 };
/** @type {Unit} Seconds since the Unix epoch. */
const MOMENT = { format: moment, ceiling: decimalCeiling };

/**
 * The units of a metric's value and of its rate, from the suffix that Prometheus's conventions give it.
 * @param {string} name
 */
export function unitsOf(name) {
  if (/_bytes(_total)?$/.test(name)) return { value: BYTES, rate: BYTES_PER_SECOND };
  if (/_(start_time|timestamp)_seconds$/.test(name)) return { value: MOMENT, rate: SECONDS_PER_SECOND };
  if (/_seconds(_total)?$/.test(name)) return { value: SECONDS, rate: SECONDS_PER_SECOND };
  return { value: PLAIN, rate: PER_SECOND };
}
