/** @file The first page: the jobs, the diagnosis of one, then step time, throughput by source, hit ratio and waiting. */

/** @import { Page, View } from "../app.js" */
/** @import { Layer } from "../chart.js" */
/** @import { Diagnosis, History, Job } from "../schema.js" */
import { fetchSavedJobs } from "../api.js";
import { Chart } from "../chart.js";
import { fill, html } from "../dom.js";
import { bytes, counted, duration, elapsed, percent, rate, UNKNOWN } from "../format.js";
import { choose, comparison, details, jobList, subject, total } from "../jobs.js";
import { layersBy, rates, sum } from "../series.js";
import { servingCards } from "../serving.js";
import { frame, READ_BYTES } from "../timeline.js";
import { BYTES_PER_SECOND, SECONDS, SECONDS_PER_SECOND, SHARE } from "../units.js";
import { Verdict } from "../verdict.js";
import { card, tile } from "../widgets.js";

const STEPS = "weir_rank_steps_total";
const STEP_TIME = "weir_rank_step_seconds_total";
const STEP_WAIT = "weir_rank_input_wait_seconds_total";
const SAVING = "weir_rank_checkpoint_seconds_total";
const READ_WAIT = "weir_read_wait_seconds_total";
const CHECK_WAIT = "weir_revalidation_wait_seconds_total";

/** @type {Page<Job[]>} */
export const overview = {
  id: "overview",
  title: "Overview",
  metrics: () => [STEPS, STEP_TIME, STEP_WAIT, SAVING, READ_WAIT, CHECK_WAIT],
  load: fetchSavedJobs,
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
  const [serving, list, tiles, tables] = Array.from({ length: 4 }, () => html("div", "contents"));
  const verdict = new Verdict();
  const stepCard = card("Step time", "half", steps.legend, steps.element);
  const readCards = [
    card("Throughput by source", "half", throughput.legend, throughput.element),
    card("Hit ratio over time", "half", "Share of all jobs' bytes that a cache supplied", hitRatio.element),
    card("What readers wait for", "half", waits.legend, waits.element),
  ];
  root.append(serving, list, verdict.element, tiles, tables, stepCard, ...readCards);

  return (/** @type {View<Job[]>} */ view) => {
    const { shown, axis } = frame(view);
    fill(serving, ...servingCards(view.snapshots));
    const all = [...view.jobs, ...view.extra.filter(({ id }) => !view.jobs.some((job) => job.id === id))];
    const { job, other } = choose(view.jobs, all);
    const isListed = all.length > Number(view.jobs.length > 0);
    fill(list, ...(isListed ? [jobList(all, job)] : []), ...(job && other ? [comparison([job, other])] : []));
    // What is said of the node also tells of an origin that fails.
    const diagnosis = !job || job === view.jobs[0] ? view.diagnosis : job.diagnosis;
    const isLive = !job || view.jobs.includes(job);
    verdict.show(diagnosis, isLive ? view.snapshots.started_ms : job.started_ms, job ? subject(job) : []);
    const throughputs = isLive ? [throughputTile(view)] : [];
    fill(tiles, stepTile(job), epochTile(diagnosis), ...throughputs, hitTile(job));
    fill(tables, ...(job ? details(job) : []));

    stepCard.hidden = !isLive;
    for (const one of readCards)
      one.hidden = !isLive || (job && !view.jobs.some((it) => total(it, (rank) => rank.read_bytes))) === true;
    stepCard.classList.toggle("full", readCards[0].hidden === true);
    steps.show({ ...axis, unit: SECONDS, layers: job ? stepLayers(shown, job) : [] });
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
 * @param {Job} job
 * @returns {Layer[]}
 */
function stepLayers(shown, job) {
  const rank = job.slowest_rank === null ? {} : { rank: `${job.slowest_rank}` };
  const labels = /** @type {Record<string, string>} */ ({ job_name: job.name, ...rank });
  const counts = rates(shown, STEPS, labels);
  if (!counts.some((count) => count > 0)) return [];
  const [totals, waited, saved] = [STEP_TIME, STEP_WAIT, SAVING].map((name) =>
    rates(shown, name, labels).map((time, i) => time / (counts[i] || Number.NaN)),
  );
  // A step is counted when it ends, so a long one leaves the samples that it spanned empty.
  const { times_ms: times } = shown;
  let beganMs = Infinity;
  for (let i = totals.length - 1; i >= 0; i--) {
    if (counts[i] > 0) beganMs = times[i + 1] - totals[i] * counts[i] * (times[i + 1] - times[i]);
    else if (times[i + 1] > beganMs) for (const part of [totals, waited, saved]) part[i] = part[i + 1];
  }
  return [
    { label: "computing", tone: "accent", values: totals.map((time, i) => time - waited[i] - saved[i]) },
    ...(saved.some((time) => time > 0) ? [{ label: "checkpoints", tone: "checkpoints", values: saved }] : []),
    { label: "waiting for data", tone: "origin", values: waited },
  ];
}

/** @param {Job | undefined} job */
function stepTile(job) {
  const steps = Math.max(0, ...(job?.ranks.map((rank) => rank.steps) ?? []));
  if (!job || !steps) return tile("Mean step", UNKNOWN, "No steps marked");
  return tile(
    "Mean step",
    duration(job.diagnosis.step_seconds ?? Number.NaN),
    `${counted(steps, "step")} in all`,
  );
}

/** @param {Diagnosis} diagnosis */
function epochTile({ epoch_seconds: seconds, wait_share: share }) {
  if (seconds === null) return tile("Epoch", UNKNOWN, "Its length is not known");
  return tile("Epoch", duration(seconds), `${duration(seconds * share)} of it waiting`);
}

/** @param {View<Job[]>} view */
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

/** @param {Job | undefined} job */
function hitTile(job) {
  const read = job ? total(job, (rank) => rank.read_bytes) : 0;
  const hits = job ? read - total(job, (rank) => rank.missed_bytes) : 0;
  return tile(
    "Hit ratio",
    percent(hits / read),
    read ? `${bytes(hits)} of ${bytes(read)} read` : "Nothing read yet",
  );
}
