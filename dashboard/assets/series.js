/** @file Arithmetic on histories. A history of n samples has n - 1 steps. */

/** @import { History } from "./api.js" */

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * How fast a counter grew in each step, per second, summed over its series that have these labels.
 * @param {History} history
 * @param {string} name
 * @param {Record<string, string>} labels
 * @returns {number[]}
 */
export function rates({ times_ms: times, series }, name, labels = {}) {
  const wanted = Object.entries(labels);
  const chosen = series.filter((one) => one.name === name && wanted.every(([k, v]) => one.labels[k] === v));
  return times.slice(1).map((time, step) => {
    const growth = chosen.map(({ values }) => Math.max((values[step + 1] ?? 0) - (values[step] ?? 0), 0));
    return (sum(growth) * 1000) / (time - times[step]);
  });
}

/**
 * The samples from index `first` to `last`, thinned to about one in each `stepMs`.
 * @param {History} history
 * @param {number} first
 * @param {number} last
 * @param {number} stepMs
 * @returns {History}
 */
export function thin({ times_ms: times, series }, first, last, stepMs) {
  /** @type {number[]} */
  const kept = [];
  for (let index = first; index <= last; index++) {
    // Without the sample before a pause, what preceded it would be spread over the pause.
    const isEdge = index === first || index === last || times[index + 1] - times[index] > 2 * stepMs;
    if (isEdge || Math.floor(times[index] / stepMs) > Math.floor(times[index - 1] / stepMs)) kept.push(index);
  }
  return {
    times_ms: kept.map((index) => times[index]),
    series: series.map((one) => ({ ...one, values: kept.map((index) => one.values[index]) })),
  };
}
