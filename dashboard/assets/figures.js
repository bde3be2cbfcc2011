/** @file The figures that a job reports of itself, such as its loss: a chart of each. */

/** @import { History } from "./schema.js" */
import { Chart } from "./chart.js";
import { fill, html } from "./dom.js";
import { figure } from "./format.js";
import { JOB_VALUE } from "./timeline.js";
import { PLAIN } from "./units.js";
import { card } from "./widgets.js";

const MAX_CHARTS = 8;

/** A card for each figure, which takes no room while there is none. */
export class Figures {
  element = html("div", "contents figures");
  /** @type {Map<string, {chart: Chart, latest: HTMLElement}>} */
  #cards = new Map();

  /**
   * @param {History} history All samples, of which the last gives each figure's value.
   * @param {History} shown The samples to draw.
   * @param {{times: number[], span: [number, number]}} axis
   */
  show(history, shown, axis) {
    for (const [index, { name, labels, values }] of history.series.entries()) {
      const label = labels.name ?? "others";
      const parts = name === JOB_VALUE && this.#card(label);
      if (!parts) continue;
      fill(parts.latest, figure(values.at(-1) ?? Number.NaN));
      const drawn = shown.series[index].values.slice(1).map((value) => value ?? Number.NaN);
      parts.chart.show({ ...axis, unit: PLAIN, layers: [{ label, tone: "accent", values: drawn }] });
    }
  }

  /** @param {string} name */
  #card(name) {
    if (!this.#cards.has(name) && this.#cards.size < MAX_CHARTS) {
      const chart = new Chart({ label: name, emptyText: "Not reported in this time range." });
      const latest = html("strong", "latest");
      this.#cards.set(name, { chart, latest });
      this.element.append(card(name, "half", latest, chart.element));
    }
    return this.#cards.get(name);
  }
}
