/** @file The figures that a job reports of itself, such as its loss: a chart of each. */

/** @import { History, Job } from "./schema.js" */
import { Chart } from "./chart.js";
import { fill, html } from "./dom.js";
import { counted, reported } from "./format.js";
import { select } from "./series.js";
import { PLAIN } from "./units.js";
import { card } from "./widgets.js";

export const RANK_VALUE = "weir_rank_value";
const MAX_CHARTS = 64;
const TONES = ["accent", "origin", "disk", "shared", "small_cache", "uncacheable"];

/** A card for each figure, which takes no room while there is none. */
export class Figures {
  element = html("div", "contents");
  #charts = html("div", "contents figures");
  #rest = html("p", "muted full");
  /** @type {Map<string, {chart: Chart, latest: HTMLElement, element: HTMLElement}>} */
  #cards = new Map();

  constructor() {
    this.element.append(this.#charts, this.#rest);
  }

  /**
   * @param {Job | undefined} job
   * @param {History} shown The samples to draw.
   * @param {{times: number[], span: [number, number]}} axis
   */
  show(job, shown, axis) {
    const all = [...new Set(job?.ranks.flatMap(({ values }) => Object.keys(values)))];
    // If not all can be drawn, those that people look for first are.
    const names = [...new Set([...all.filter((name) => /loss/i.test(name)), ...all])].slice(0, MAX_CHARTS);
    for (const [name, { element }] of this.#cards) {
      if (!names.includes(name) && this.#cards.delete(name)) element.remove();
    }
    for (const name of names) {
      const { chart, latest } = this.#card(name);
      const values = job?.ranks.map((rank) => rank.values[name]) ?? [];
      // One rank that has diverged matters more than the others.
      fill(latest, reported(values.includes(null) ? null : values.find((value) => value !== undefined)));
      const layers = select(shown, RANK_VALUE, { job_name: job?.name ?? "", name }).map((series, index) => ({
        label: series.labels.rank ? `rank ${series.labels.rank}` : name,
        tone: TONES[index % TONES.length],
        values: series.values.slice(1).map((value) => value ?? Number.NaN),
      }));
      chart.show({ ...axis, unit: PLAIN, lines: layers.length > 1, layers });
    }
    this.#rest.hidden = all.length === names.length;
    fill(
      this.#rest,
      `The Metrics page has ${counted(all.length - names.length, "more figure")}, in ${RANK_VALUE}.`,
    );
  }

  /** @param {string} name */
  #card(name) {
    const known = this.#cards.get(name);
    if (known) return known;
    const chart = new Chart({ label: name, emptyText: "Not reported in this time range." });
    const latest = html("strong", "latest");
    const parts = { chart, latest, element: card(name, "half", latest, chart.element) };
    this.#cards.set(name, parts);
    this.#charts.append(parts.element);
    return parts;
  }
}
