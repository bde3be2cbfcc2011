/** @file The list of jobs, the ranks and loaders of one, and two side by side. */

/** @import { Child } from "./dom.js" */
/** @import { Diagnosis, Job, Rank } from "./schema.js" */
import { having, html } from "./dom.js";
import { bytes, count, counted, duration, moment, percent, reported, UNKNOWN, words } from "./format.js";
import { address, parameter } from "./route.js";
import { sum } from "./series.js";
import { causeLabel, share, stateBadge } from "./verdict.js";
import { badge, card, given, link, meter, prose, table } from "./widgets.js";

const MAX_LISTED_JOBS = 100;
const PACE = ["Waiting for data", "Step", "Epoch", "Main cause"];

/**
 * The job to show, and the one to set beside it.
 * @param {Job[]} live Those of this node.
 * @param {Job[]} all With those of earlier nodes.
 */
export function choose(live, all) {
  const named = (/** @type {string} */ name) => all.find(({ id }) => id === parameter(name));
  const [latest, before] = live;
  // A job that has been run again, perhaps as it was advised to.
  const isRerun = before && !latest.is_running && !before.is_running && latest.name.startsWith(before.name);
  const job = named("job") ?? live.at(0);
  const other = parameter("job") ? named("compare") : isRerun ? before : undefined;
  return { job, other: other === job ? undefined : other };
}

/**
 * @param {Job} job
 * @param {(rank: Rank) => number} field
 */
export function total(job, field) {
  return sum(job.ranks.map(field));
}

/** @param {Job} job */
export function subject(job) {
  const ranks = job.ranks.length > 1 ? [html("span", "muted", counted(job.ranks.length, "rank"))] : [];
  return [html("strong", "", given(job.name)), ...ranks, ...(job.end ? [endBadge(job.end)] : [])];
}

/** @param {string} end */
function endBadge(end) {
  return badge(words(end), end === "finished" ? "muted" : "danger");
}

/**
 * @param {Diagnosis} diagnosis
 * @returns {Child[]} The cells under `PACE`.
 */
function pace(diagnosis) {
  const { wait_share: waiting, step_seconds: step, epoch_seconds: epoch } = diagnosis;
  const bar = html("span", "mapped", meter(waiting, "origin"), share(waiting));
  const times = [step, epoch].map((seconds) => duration(seconds ?? Number.NaN));
  return [diagnosis.state === "too_early" ? UNKNOWN : bar, ...times, mainCause(diagnosis)];
}

/** @param {Diagnosis} diagnosis */
function mainCause({ findings: [first] }) {
  return first ? causeLabel(first.cause) : UNKNOWN;
}

/**
 * @param {Job[]} all
 * @param {Job | undefined} chosen
 */
export function jobList(all, chosen) {
  const rows = all.slice(0, MAX_LISTED_JOBS).map((job) => {
    const name = link(given(job.name), address({ job: job.id, compare: "" }), job === chosen);
    const ranks = job.ranks.length > 1 ? `, ${counted(job.ranks.length, "rank")}` : "";
    const compare = chosen && job !== chosen && link("Compare", address({ job: chosen.id, compare: job.id }));
    return [
      html("span", "job", name, html("span", "muted", `${moment(job.started_ms / 1000)}${ranks}`)),
      job.end ? endBadge(job.end) : stateBadge(job.diagnosis),
      ...pace(job.diagnosis),
      compare ? having(compare, { "aria-label": `Compare with ${job.name}` }) : "",
    ];
  });
  const running = all.filter((job) => job.is_running).length;
  const summary = `${running} running, ${all.length - running} ended`;
  return card("Jobs", "full", summary, table(["Job", "State", ...PACE, ""], rows, "jobs"));
}

/** @param {Job} job */
export function details(job) {
  const ranks = job.ranks.map(({ rank, diagnosis, sync_share: syncing }) => [
    html("span", "stage", `${rank}`, ...(rank === job.slowest_rank ? [badge("Slowest", "warning")] : [])),
    ...pace(diagnosis),
    share(syncing),
  ]);
  const shown = job.ranks.find(({ rank }) => rank === job.slowest_rank) ?? job.ranks[0];
  const loaders = (shown?.loaders ?? []).map(({ name, epoch_steps: steps, workers, diagnosis }) => [
    given(name || "unnamed"),
    ...pace(diagnosis),
    ...[steps, workers].map((number) => (number === null ? UNKNOWN : count(number))),
  ]);
  const evictions = job.ranks.flatMap(({ rank, evicted_by: by }) =>
    Object.entries(by).map(([name, size]) => [given(name), `${rank ?? UNKNOWN}`, bytes(size)]),
  );
  return [
    ranks.length > 1 &&
      card("Ranks", "full", "", table(["Rank", ...PACE, "Backward and collectives"], ranks, "ranks")),
    loaders.length > 1 &&
      card("Loaders", "full", "", table(["Loader", ...PACE, "Steps a pass", "Workers"], loaders)),
    evictions.length > 0 &&
      card(
        "Pushed out of memory",
        "full",
        "This job's data, to make room for others",
        table(["By", "Of rank", "Size"], evictions),
      ),
  ].filter((one) => one !== false);
}

/** @param {Job[]} pair */
export function comparison(pair) {
  const [before, after] = pair.toSorted((a, b) => a.started_ms - b.started_ms);
  const read = (/** @type {Job} */ job) => total(job, (rank) => rank.read_bytes);
  const names = new Set(pair.flatMap((job) => Object.keys(job.ranks[0]?.values ?? {})));
  /** @type {[string, (job: Job) => Child][]} */
  const figures = [
    ["Verdict", (job) => html("span", "", ...prose(job.diagnosis.verdict))],
    ["Epoch", (job) => duration(job.diagnosis.epoch_seconds ?? Number.NaN)],
    ["Step", (job) => duration(job.diagnosis.step_seconds ?? Number.NaN)],
    ["Waiting for data", (job) => share(job.diagnosis.wait_share)],
    ["Saving checkpoints", (job) => share(job.diagnosis.checkpoint_share)],
    ["Hit ratio", (job) => percent(1 - total(job, (rank) => rank.missed_bytes) / read(job))],
    ["Data", (job) => bytes(job.ranks[0]?.data_bytes)],
    ["Cache memory", (job) => bytes(job.ranks[0]?.cache_memory_bytes)],
    ...[...names].map(
      (name) =>
        /** @type {[string, (job: Job) => Child]} */ ([name, (job) => reported(job.ranks[0]?.values[name])]),
    ),
  ];
  const rows = figures.map(([label, figure]) => [given(label), figure(before), figure(after)]);
  const gain = (before.diagnosis.epoch_seconds ?? Number.NaN) / (after.diagnosis.epoch_seconds ?? Number.NaN);
  const aside = Number.isFinite(gain) ? `The later run's epochs are ${gain.toFixed(1)}× as fast` : "";
  const headings = [before, after].map((job) => `${job.name} (${moment(job.started_ms / 1000)})`);
  return card("Side by side", "full", aside, table(["", ...headings], rows, "comparison"));
}
