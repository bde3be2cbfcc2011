/** @file The job's own work: its figures, pipelines, peers, ops, memory, executors, devices and models. */

/** @import { Page, View } from "../app.js" */
/** @import { Diagnosis, OpTime, RuntimeSnapshot, Signature, Stage, TensorSpec } from "../schema.js" */
import { Chart } from "../chart.js";
import { CLUSTER_METRICS, clusterCards } from "../cluster.js";
import { fill, having, html } from "../dom.js";
import { Figures, RANK_VALUE } from "../figures.js";
import { bytes, count, counted, duration, percent, UNKNOWN } from "../format.js";
import { choose } from "../jobs.js";
import { latest, select, sum } from "../series.js";
import { frame, STEP } from "../timeline.js";
import { BYTES } from "../units.js";
import { badge, card, empty, facts, given, meter, table, tile } from "../widgets.js";

const RESIDENT = "process_resident_memory_bytes";
const MEMORY = [
  { label: "process", tone: "disk", metric: RESIDENT },
  { label: "tensors", tone: "accent", metric: "weir_tensor_bytes" },
];
const LISTED_ROWS = 10;

/** @type {Page<void>} */
export const runtime = {
  id: "runtime",
  title: "Runtime",
  metrics: () => [`${STEP}_sum`, RANK_VALUE, ...MEMORY.map(({ metric }) => metric), ...CLUSTER_METRICS],
  mount,
};

/** @param {HTMLElement} root */
function mount(root) {
  const [tiles, pipelines, cluster, models] = Array.from({ length: 4 }, () => html("div", "contents"));
  const [ops, places] = [html("div"), html("div")];
  const figures = new Figures();
  const memory = new Chart({ label: "Memory", emptyText: "The job did no work in this time range." });
  const [opCard, placeCard] = [
    card("Ops by time", "half tall", "Since the start, over all threads", ops),
    card("Executors and devices", "half", "", places),
  ];
  const memoryCard = card("Memory", "half", memory.legend, memory.element);
  root.append(tiles, figures.element, pipelines, cluster, opCard, memoryCard, placeCard, models);

  return (/** @type {View<void>} */ view) => {
    const runtimes = view.snapshots.sources.filter((source) => source.kind === "runtime");
    const { shown, axis } = frame(view);
    figures.show(choose(view.jobs, view.jobs).job, shown, axis);
    // A node for Python jobs has no tensor runtime.
    for (const part of [pipelines, opCard, placeCard]) part.hidden = !runtimes.length;
    memoryCard.classList.toggle("full", !runtimes.length);
    const layers = MEMORY.flatMap(({ label, tone, metric }) =>
      select(shown, metric).map(({ values }) => ({
        label,
        tone,
        values: values.slice(1).map((v) => v ?? Number.NaN),
      })),
    );
    memory.show({ ...axis, unit: BYTES, lines: true, layers });
    fill(tiles, ...headlines(view, runtimes));
    fill(pipelines, ...pipelineCards(runtimes, view.diagnosis));
    fill(cluster, ...clusterCards(view.history));
    fill(ops, opTable(runtimes));
    fill(places, placeList(runtimes));
    fill(models, ...modelCards(runtimes));
  };
}

/**
 * @param {View<void>} view
 * @param {RuntimeSnapshot[]} runtimes
 */
function headlines({ history }, runtimes) {
  /** @param {(runtime: RuntimeSnapshot) => number} field */
  const total = (field) => sum(runtimes.map(field));
  const [steps, stepTime] = [latest(history, `${STEP}_count`), latest(history, `${STEP}_sum`)];
  const damaged = total((one) => one.damaged_records);
  const records = bytes(total((one) => one.record_bytes)) + (damaged ? `; ${count(damaged)} damaged` : "");
  const ops = runtimes.flatMap((one) => one.ops);
  const taped = counted(
    total((one) => one.tape_ops),
    "op",
  );
  const stepTile = tile(
    "Steps",
    steps ? count(steps) : UNKNOWN,
    steps ? `${duration(stepTime)} in all` : "No steps marked",
  );
  if (!runtimes.length) return [having(stepTile, { class: "card tile full" })];
  return [
    stepTile,
    tile("Records", count(total((one) => one.records)), records),
    tile(
      "Ops run",
      count(sum(ops.map((op) => op.count))),
      `${duration(sum(ops.map((op) => op.seconds)))} in all`,
    ),
    // Each runtime reports the tensors of the whole process.
    tile("Live tensors", bytes(runtimes.at(0)?.tensor_bytes ?? 0), `${taped} on gradient tapes`),
  ];
}

/**
 * @param {RuntimeSnapshot[]} runtimes
 * @param {Diagnosis} diagnosis
 */
function pipelineCards(runtimes, diagnosis) {
  const all = runtimes.flatMap((one) => one.stages);
  if (!all.length)
    return [card("Input pipeline", "full", "", empty("No input pipeline has run in this process."))];
  /** @param {Stage} stage */
  const load = (stage) => stage.busy_seconds / Math.max(stage.parallelism, 1);
  const most = Math.max(...all.map(load));
  const bottleneck = bottleneckOf(all, diagnosis);
  // The datasets that a stage of `train` opens are `train/2`, and belong on its card.
  const pipelines = [...Map.groupBy(all, ({ pipeline }) => pipeline.replace(/(\/\d+)+$/, ""))];
  /** @param {Stage[]} stages */
  const size = (stages) => sum(stages.map(({ elements }) => elements));
  return pipelines
    .sort(([, a], [, b]) => size(b) - size(a))
    .map(([name, stages]) => {
      const rows = stages.map((stage) => {
        const limits = stage === bottleneck.stage;
        const place = `${stage.pipeline.slice(name.length + 1)}/${stage.position}`.replace(/^\//, "");
        const mark = limits ? [badge(bottleneck.label, "warning")] : [];
        return [
          html("span", "stage", html("span", "muted", place), given(stage.name), ...mark),
          count(stage.parallelism),
          count(stage.elements),
          duration(stage.waiting_seconds),
          duration(stage.busy_seconds),
          html(
            "span",
            "mapped",
            meter(load(stage) / most, limits ? "origin" : "accent"),
            duration(load(stage)),
          ),
        ];
      });
      const headings = ["Stage", "Threads", "Elements", "Waiting", "Busy", "Busy for each thread"];
      return card(
        `Pipeline ${name}`,
        "full",
        "From the source on, since the start",
        table(headings, rows, "stages"),
      );
    });
}

/**
 * The stage that the diagnosis names or, where it blames the storage or a data service, the one that reads from it.
 * @param {Stage[]} stages
 * @param {Diagnosis} diagnosis
 */
function bottleneckOf(stages, { state, bottleneck, waits }) {
  if (state === "slow" && waits.length && waits[0].cause !== "slow_stage") {
    const isServed = waits[0].cause === "data_service";
    const readers = stages.filter(({ name }) => name === (isServed ? "data_service" : "records"));
    const stage = readers.sort((a, b) => b.waiting_seconds - a.waiting_seconds).at(0);
    if (stage) return { stage, label: isServed ? "Bottleneck: data service" : "Bottleneck: storage" };
  }
  const stage = stages.find(
    (one) => one.pipeline === bottleneck?.pipeline && one.position === bottleneck.position,
  );
  return { stage, label: "Bottleneck" };
}

/** @param {RuntimeSnapshot[]} runtimes */
function opTable(runtimes) {
  const all = runtimes.flatMap((one) => one.ops);
  const ops = [...Map.groupBy(all, (op) => op.name)]
    .map(([name, same]) => merge(name, same))
    .sort((a, b) => b.seconds - a.seconds);
  if (!ops.length) return empty("No op has run in this process.");
  if (ops.length > LISTED_ROWS + 2) {
    const rest = ops.splice(LISTED_ROWS + 1);
    ops.push(merge(`${rest.length} others`, rest));
  }
  const total = sum(ops.map((op) => op.seconds));
  const rows = ops.map((op) => [
    given(op.errors ? `${op.name} (${count(op.errors)} failed)` : op.name),
    count(op.count),
    duration(op.seconds / op.count),
    duration(op.seconds),
    html("span", "mapped", meter(op.seconds / total), percent(op.seconds / total)),
  ]);
  return table(["Op", "Calls", "Mean", "Total", "Share"], rows, "ops");
}

/**
 * @param {string} name
 * @param {OpTime[]} ops
 * @returns {OpTime}
 */
function merge(name, ops) {
  /** @param {"count" | "errors" | "seconds"} field */
  const total = (field) => sum(ops.map((op) => op[field]));
  return { name, count: total("count"), errors: total("errors"), seconds: total("seconds") };
}

/** @param {RuntimeSnapshot[]} runtimes */
function placeList(runtimes) {
  if (!runtimes.length) return empty("This process has no tensor runtime.");
  const executors = runtimes.flatMap((one) => one.executors);
  const devices = runtimes.flatMap((one) => one.devices);
  return facts([
    ["Cores", count(runtimes[0].cores)],
    ...devices.map(({ name, kind }) => [html("span", "", "Device ", given(name)), given(kind)]),
    ...executors.map(({ name, is_async: isAsync, queued_ops: queued }) => [
      html("span", "", "Executor ", given(name)),
      isAsync ? `async, ${counted(queued, "op")} queued` : "synchronous",
    ]),
  ]);
}

/** @param {RuntimeSnapshot[]} runtimes */
function modelCards(runtimes) {
  const cards = runtimes
    .flatMap((one) => one.models)
    .map(({ name, signatures }) => {
      const body = signatures.length ? signatures.map(signatureTable) : [empty("It has no signatures.")];
      return card("Model", "half", given(name), html("div", "stack", ...body));
    });
  const nodes = runtimes.flatMap((one) => one.nodes).sort((a, b) => b.seconds - a.seconds);
  if (!nodes.length) return cards;
  const rows = nodes
    .slice(0, LISTED_ROWS)
    .map(({ name, op, seconds }) => [
      given(name),
      given(op),
      html("span", "mapped", meter(seconds / nodes[0].seconds), duration(seconds)),
    ]);
  return [...cards, card("Slowest nodes", "half", "Since the start", table(["Node", "Op", "Total"], rows))];
}

/** @param {Signature} signature */
function signatureTable({ name, inputs, outputs }) {
  /** @type {(role: string) => (spec: TensorSpec) => (Node | string)[]} */
  const row = (role) => (spec) => [given(spec.name), role, spec.dtype, spec.shape];
  const rows = [...inputs.map(row("input")), ...outputs.map(row("output"))];
  return html(
    "div",
    "",
    html("h3", "", given(name)),
    table(["Tensor", "Role", "Type", "Shape"], rows, "tensors"),
  );
}
