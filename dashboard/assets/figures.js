/** @file The figures that a job reports of itself, such as its loss: a chart of each. */

/** @import { History } from "./api.js" */
import { Chart } from "./chart.js";
import { fill, html } from "./dom.js";
import { figure } from "./format.js";
import { card } from "./widgets.js";

export const JOB_VALUE = "weir_job_value";
const MAX_CHARTS = 8;

/** A card for each figure, which takes no room while there is none. */
export class Figures {
  element = html("div", "contents");
  /** @type {Map<string, {chart: Chart, latest: HTMLElement}>} */
  #cards = new Map();

  /**
   * @param {History} history All samples, of which the last gives each figure's value.
   * @param {History} shown The samples to draw.
   * @param {{times: number[], span: [number, number]}} axis
   */
  show(history, shown, axis) {
    for (const [index, { name, labels, values }] of history.series.entries()) {
      const parts = name === JOB_VALUE && this.#card(labels.name ?? "others");
      if (!parts) continue;
      fill(parts.latest, figure(values.at(-1) ?? Number.NaN));
      // A chart's axis starts at zero.
      const drawn = shown.series[index].values.map((value) =>
        value === null || value < 0 ? Number.NaN : value,
      );
      parts.chart.show({ ...axis, layers: [{ label: labels.name, tone: "accent", values: drawn.slice(1) }] });
    }
  }

  /** @param {string} name */
  #card(name) {
    if (!this.#cards.has(name) && this.#cards.size < MAX_CHARTS) {
      const emptyText = "Nothing to draw in this time range.";
      const chart = new Chart({ label: name, emptyText, format: figure, ceiling });
      const latest = html("strong", "latest");
      this.#cards.set(name, { chart, latest });
      this.element.append(card(name, "half", latest, chart.element));
    }
    return this.#cards.get(name);
  }
}

/** @param {number} peak */
function ceiling(peak) {
  if (peak === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return ([1, 2, 4, 6, 8].find((round) => round * unit >= peak) ?? 10) * unit;
}
