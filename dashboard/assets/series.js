/** @file Arithmetic on histories. A history of n samples has n - 1 steps. */

/** @import { History, Series } from "./schema.js" */

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * The series of one name that have these labels.
 * @param {History} history
 * @param {string} name
 * @param {Record<string, string>} labels
 */
export function select({ series }, name, labels = {}) {
  const wanted = Object.entries(labels);
  return series.filter((one) => one.name === name && wanted.every(([k, v]) => one.labels[k] === v));
}

/**
 * The latest value, summed over the series that have these labels.
 * @param {History} history
 * @param {string} name
 * @param {Record<string, string>} labels
 */
export function latest(history, name, labels = {}) {
  return sum(select(history, name, labels).map(({ values }) => values.at(-1) ?? 0));
}

/**
 * The mean of what a histogram observed in each step, or NaN.
 * @param {History} history
 * @param {string} name
 * @param {Record<string, string>} labels
 */
export function means(history, name, labels = {}) {
  const counts = rates(history, `${name}_count`, labels);
  return rates(history, `${name}_sum`, labels).map((total, step) => total / (counts[step] || Number.NaN));
}

/**
 * A counter's rates for each value of one label, as a chart's layers. Those that stood still are left out.
 * @param {History} history
 * @param {string} name
 * @param {string} by
 * @param {Record<string, string>} labels
 */
export function layersBy(history, name, by, labels = {}) {
  const kinds = new Set(select(history, name, labels).map((one) => one.labels[by]));
  return [...kinds]
    .map((kind) => ({ label: kind, tone: kind, values: rates(history, name, { ...labels, [by]: kind }) }))
    .filter(({ values }) => values.some((value) => value > 0));
}

/**
 * How fast a counter grew in each step, per second, summed over its series that have these labels.
 * @param {History} history
 * @param {string} name
 * @param {Record<string, string>} labels
 * @returns {number[]}
 */
export function rates(history, name, labels = {}) {
  const [times, chosen] = [history.times_ms, select(history, name, labels)];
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

/**
 * Continues `earlier` with `later`, which must begin with one of its samples. If it does not, the server has been
 * started again or has thinned that sample away, and there is no result.
 * @param {History} earlier
 * @param {History} later
 * @returns {History | undefined}
 */
export function join(earlier, later) {
  const seam = earlier.times_ms.lastIndexOf(later.times_ms[0]);
  if (seam < 0) return undefined;
  const keyOf = (/** @type {Series} */ { name, labels }) => JSON.stringify([name, labels]);
  const [past, present] = [earlier, later].map(
    ({ series }) => new Map(series.map((one) => [keyOf(one), one])),
  );
  const [noPast, noPresent] = [earlier, later].map(({ times_ms: times }) => times.map(() => null));
  const series = [...new Map([...past, ...present])].map(([key, one]) => ({
    ...one,
    values: [...(past.get(key)?.values ?? noPast).slice(0, seam), ...(present.get(key)?.values ?? noPresent)],
  }));
  return { ...later, times_ms: [...earlier.times_ms.slice(0, seam), ...later.times_ms], series };
}
