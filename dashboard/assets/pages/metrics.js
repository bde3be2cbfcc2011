/** @file Every metric: a searchable list, and the chosen one's history, histogram and series. */

/** @import { Page, View } from "../app.js" */
/** @import { History, Metric, MetricPage, Reading, Series } from "../schema.js" */
import { fetchMetric, fetchMetrics } from "../api.js";
import { Chart } from "../chart.js";
import { fill, having, html } from "../dom.js";
import { count, counted, UNKNOWN } from "../format.js";
import { Listing, listQuery } from "../listing.js";
import { address, parameter } from "../route.js";
import { means, rates, select, sum } from "../series.js";
import { frame, READ_BYTES } from "../timeline.js";
import { PLAIN, unitsOf } from "../units.js";
import { badge, empty, given, link, meter, table } from "../widgets.js";

/** @typedef {{page: MetricPage, chosen: Metric | undefined}} Extra */

const METRICS_A_PAGE = 100;
const LINE_TONES = ["memory", "origin", "disk", "shared", "small_cache", "uncacheable"];

/** @type {Page<Extra>} */
export const metrics = {
  id: "metrics",
  title: "Metrics",
  metrics: () => ["", "_sum", "_count"].map((suffix) => chosenName() + suffix),
  async load() {
    const [page, chosen] = await Promise.all([
      fetchMetrics(listQuery(METRICS_A_PAGE)),
      fetchMetric(chosenName()),
    ]);
    return { page, chosen };
  },
  mount,
};

function chosenName() {
  return parameter("metric") || READ_BYTES;
}

/** @param {HTMLElement} root */
function mount(root) {
  const listing = new Listing("Search metrics");
  const chart = new Chart({ label: "History", emptyText: "No values in this time range." });
  const list = having(html("nav", "names"), { "aria-label": "Metrics" });
  const [heading, caption, details] = [html("div", "stack"), html("h3"), html("div", "stack")];
  const past = html("div", "stack", caption, chart.element, chart.legend);
  const detail = having(html("section", "card detail", heading, past, details), {
    "aria-label": "Chosen metric",
  });
  root.append(
    html("div", "full browser", html("section", "card", listing.search, list, listing.pager), detail),
  );

  let isNew = true;
  return (/** @type {View<Extra>} */ view) => {
    const { page, chosen } = view.extra;
    fill(list, ...(page.metrics.length ? page.metrics.map(entry) : [empty("No metric matches.")]));
    const current = list.querySelector("[aria-current]");
    if (isNew && current instanceof HTMLElement) list.scrollTop = current.offsetTop - list.clientHeight / 2;
    isNew = false;
    listing.show(page.metrics.length ? counted(page.metrics.length, "metric") : "", page.next);
    past.hidden = !chosen;
    if (!chosen) {
      const name = parameter("metric");
      fill(heading, empty(name ? `This job has no metric named ${name}.` : "Choose a metric."));
      return fill(details);
    }
    const title = html("h2", "", given(chosen.name), badge(chosen.type, "muted"));
    fill(heading, title, html("p", "muted", given(chosen.help)));
    const { shown, axis } = frame(view, [0, view.history.times_ms.length - 1]);
    const { meaning, unit, all } = lines(chosen, shown);
    const drawable = all.filter(({ values }) => values.some(Number.isFinite));
    const layers = drawable
      .toSorted((a, b) => weight(b.values) - weight(a.values))
      .slice(0, LINE_TONES.length)
      .sort((a, b) => a.label.localeCompare(b.label))
      .map((line, index) => ({ ...line, tone: LINE_TONES[index] }));
    fill(
      caption,
      drawable.length > layers.length ? `${meaning}, of the largest ${layers.length} series` : meaning,
    );
    chart.show({ ...axis, unit, lines: true, layers });
    fill(details, ...distribution(chosen), ...seriesTable(chosen));
  };
}

/** @param {number[]} values */
function weight(values) {
  return sum(values.filter(Number.isFinite).map(Math.abs));
}

/** @param {Metric} metric */
function isDistribution({ type }) {
  return type === "histogram" || type === "summary";
}

/** @param {Record<string, string>} labels */
function labelText(labels) {
  const pairs = Object.entries(labels).map(([name, value]) => `${name}=${value}`);
  return pairs.join(", ") || "no labels";
}

/**
 * @param {Metric} metric
 * @param {Reading} reading
 */
function valueText(metric, { value }) {
  const unit = unitsOf(metric.name).value;
  if (value === null) return UNKNOWN;
  return unit === PLAIN && Number.isSafeInteger(value) ? count(value) : unit.format(value);
}

/** @param {Metric} metric */
function entry(metric) {
  const [first] = metric.series;
  const single = () => (isDistribution(metric) ? metric.type : valueText(metric, first));
  const summary = metric.series_count === 1 ? single() : `${count(metric.series_count)} series`;
  const label = html("span", "pair", given(metric.name), html("span", "muted amount", summary));
  return link(label, address({ metric: metric.name }), metric.name === chosenName());
}

/**
 * What is worth drawing of each series: a counter's rate, a distribution's mean, a gauge's value.
 * @param {Metric} metric
 * @param {History} shown
 */
function lines(metric, shown) {
  const { name } = metric;
  const units = unitsOf(name);
  /** @type {(from: string, values: (one: Series) => number[]) => {label: string, values: number[]}[]} */
  const each = (from, values) =>
    select(shown, from).map((one) => ({ label: labelText(one.labels), values: values(one) }));
  if (isDistribution(metric)) {
    const all = each(`${name}_count`, ({ labels }) => means(shown, name, labels));
    return { meaning: "Mean over time", unit: units.value, all };
  }
  if (metric.type === "counter") {
    const all = each(name, (one) => rates({ ...shown, series: [one] }, name));
    return { meaning: "Rate over time", unit: units.rate, all };
  }
  const all = each(name, ({ values }) => values.slice(1).map((value) => value ?? Number.NaN));
  return { meaning: "Value over time", unit: units.value, all };
}

/**
 * The buckets of the listed series together, from the first that holds anything to the last.
 * @param {Metric} metric
 */
function distribution({ name, series }) {
  const { format } = unitsOf(name).value;
  const all = series.flatMap((one) => one.buckets ?? []);
  const buckets = [...Map.groupBy(all, ([bound]) => bound ?? Infinity)]
    .map(([bound, same]) => ({ bound, size: sum(same.map(([, size]) => size)) }))
    .sort((a, b) => a.bound - b.bound);
  const most = Math.max(0, ...buckets.map(({ size }) => size));
  if (!most) return [];
  /** @type {(low: number | undefined, high: number) => string} */
  const range = (low, high) => {
    if (low === undefined) return high < Infinity ? `up to ${format(high)}` : "any";
    return high < Infinity ? `${format(low)} to ${format(high)}` : `over ${format(low)}`;
  };
  const rows = buckets
    .map(({ bound, size }, index) => [
      range(buckets[index - 1]?.bound, bound),
      html("span", "mapped", meter(size / most), count(size)),
    ])
    .slice(
      buckets.findIndex(({ size }) => size > 0),
      buckets.findLastIndex(({ size }) => size > 0) + 1,
    );
  return [
    html("h3", "", "Distribution since the start"),
    table(["Bucket", "Observations"], rows, "histogram"),
  ];
}

/** @param {Metric} metric */
function seriesTable(metric) {
  const { series, series_count: total } = metric;
  const { format } = unitsOf(metric.name).value;
  const quantiles = series.at(0)?.quantiles?.map(([quantile]) => `p${+(quantile * 100).toFixed(2)}`) ?? [];
  /** @param {Reading} one */
  const spread = ({ sum: added = 0, count: size = 0, quantiles: values }) => [
    count(size),
    format(added / size),
    ...(values ?? []).map(([, value]) => format(value ?? Number.NaN)),
  ];
  /** @param {Reading} one */
  const isIdle = (one) => Number(!(one.count ?? one.value));
  const rows = series
    .toSorted((a, b) => isIdle(a) - isIdle(b))
    .map((one) => [
      given(labelText(one.labels)),
      ...(isDistribution(metric) ? spread(one) : [valueText(metric, one)]),
    ]);
  const headings = isDistribution(metric) ? ["Observations", "Mean", ...quantiles] : ["Latest"];
  const title = total > series.length ? `The first ${series.length} of ${count(total)} series` : "Series";
  return [html("h3", "", title), table(["Labels", ...headings], rows)];
}
