/** @file The first page: the diagnosis, then step time, throughput by source, hit ratio and waiting. */

/** @import { Page, View } from "../app.js" */
/** @import { Layer } from "../chart.js" */
/** @import { History } from "../schema.js" */
import { Chart } from "../chart.js";
import { fill, html } from "../dom.js";
import { bytes, counted, duration, elapsed, percent, rate, UNKNOWN } from "../format.js";
import { latest, layersBy, means, rates, sum } from "../series.js";
import { frame, READ_BYTES, STEP } from "../timeline.js";
import { BYTES_PER_SECOND, SECONDS, SECONDS_PER_SECOND, SHARE } from "../units.js";
import { Verdict } from "../verdict.js";
import { card, tile } from "../widgets.js";

const STEP_WAIT = "weir_step_input_wait_seconds";
const READ_WAIT = "weir_read_wait_seconds_total";
const CHECK_WAIT = "weir_revalidation_wait_seconds_total";

/** @type {Page<void>} */
export const overview = {
  id: "overview",
  title: "Overview",
  metrics: () => [`${STEP}_sum`, `${STEP_WAIT}_sum`, READ_WAIT, CHECK_WAIT],
  mount,
};

/** @param {HTMLElement} root */
function mount(root) {
  const emptyText = "No reads in this time range.";
  const steps = new Chart({
    label: "Step time",
    emptyText: "No steps in this time range. A Python loop marks them with tensorweir.watch(loader).",
  });
  const throughput = new Chart({ label: "Throughput by source", emptyText });
  const hitRatio = new Chart({ label: "Hit ratio", emptyText });
  const waits = new Chart({ label: "Readers' waiting", emptyText: "No reader waited in this time range." });
  const [verdict, tiles] = [new Verdict(), html("div", "contents")];
  root.append(
    verdict.element,
    tiles,
    card("Step time", "half", steps.legend, steps.element),
    card("Throughput by source", "half", throughput.legend, throughput.element),
    card("Hit ratio over time", "half", "Share of bytes that a cache supplied", hitRatio.element),
    card("What readers wait for", "half", waits.legend, waits.element),
  );

  return (/** @type {View<void>} */ view) => {
    const { shown, axis } = frame(view);
    verdict.show(view.diagnosis, view.snapshots.started_ms);
    fill(tiles, stepTile(view), epochTile(view), throughputTile(view), hitTile(view));

    steps.show({ ...axis, unit: SECONDS, layers: stepLayers(shown) });
    throughput.show({ ...axis, unit: BYTES_PER_SECOND, layers: layersBy(shown, READ_BYTES, "source") });
    const misses = rates(shown, READ_BYTES, { source: "origin" });
    const hits = rates(shown, READ_BYTES).map((total, step) => 1 - misses[step] / total);
    hitRatio.show({ ...axis, unit: SHARE, layers: [{ label: "hits", tone: "accent", values: hits }] });
    const checks = { label: "revalidation", tone: "revalidation", values: rates(shown, CHECK_WAIT) };
    const layers = [...layersBy(shown, READ_WAIT, "source"), ...(sum(checks.values) > 0 ? [checks] : [])];
    waits.show({ ...axis, unit: SECONDS_PER_SECOND, layers });
  };
}

/**
 * @param {History} shown
 * @returns {Layer[]}
 */
function stepLayers(shown) {
  const totals = means(shown, STEP);
  if (!totals.some(Number.isFinite)) return [];
  const counts = rates(shown, `${STEP}_count`);
  const waited = rates(shown, `${STEP_WAIT}_sum`).map((time, i) => Math.min(time / counts[i], totals[i]));
  // A step is counted when it ends, so a long one leaves the samples that it spanned empty.
  const { times_ms: times } = shown;
  let beganMs = Infinity;
  for (let i = totals.length - 1; i >= 0; i--) {
    if (counts[i] > 0) beganMs = times[i + 1] - totals[i] * counts[i] * (times[i + 1] - times[i]);
    else if (times[i + 1] > beganMs) [totals[i], waited[i]] = [totals[i + 1], waited[i + 1]];
  }
  return [
    { label: "computing", tone: "accent", values: totals.map((total, i) => total - waited[i]) },
    { label: "waiting for data", tone: "origin", values: waited },
  ];
}

/** @param {View<void>} view */
function stepTile({ history, diagnosis }) {
  const steps = latest(history, `${STEP}_count`);
  if (!steps) return tile("Mean step", UNKNOWN, "No steps marked");
  const mean = diagnosis.step_seconds ?? latest(history, `${STEP}_sum`) / steps;
  return tile("Mean step", duration(mean), `${counted(steps, "step")} in all`);
}

/** @param {View<void>} view */
function epochTile({ diagnosis: { epoch_seconds: seconds, wait_share: share } }) {
  if (seconds === null) return tile("Epoch", UNKNOWN, "Its length is not known");
  return tile("Epoch", duration(seconds), `${duration(seconds * share)} of it waiting`);
}

/** @param {View<void>} view */
function throughputTile(view) {
  const { snapshots, history } = view;
  const speeds = rates(history, READ_BYTES);
  const last = speeds.findLastIndex((value) => value > 0);
  if (last < 0) return tile("Throughput", UNKNOWN, "Nothing read yet");
  const { shown } = frame({ ...view, rangeSeconds: Infinity });
  const peak = rate(Math.max(speeds[last], ...rates(shown, READ_BYTES)));
  const idleMs = snapshots.time_ms - history.times_ms[last + 1];
  return idleMs > Math.max(2 * snapshots.sample_interval_ms, 1000)
    ? tile("Peak throughput", peak, `Idle for ${elapsed(Math.floor(idleMs / 1000))}`)
    : tile("Throughput", rate(speeds[last]), `Peak ${peak}`);
}

/**
 * From history, which remembers the caches that are gone.
 * @param {View<void>} view
 */
function hitTile({ history }) {
  const total = latest(history, READ_BYTES);
  const hits = total - latest(history, READ_BYTES, { source: "origin" });
  const detail = total ? `${bytes(hits)} of ${bytes(total)} read` : "Nothing read yet";
  return tile("Hit ratio", percent(hits / total), detail);
}
