/** @file Stacked areas or lines over time, drawn as steps because each value is the mean between two samples. */

import { fill, having, html, onPoint, svg, toned } from "./dom.js";
import { elapsed, UNKNOWN } from "./format.js";
import { sum } from "./series.js";
import { PLAIN, ROWS } from "./units.js";
import { empty, key } from "./widgets.js";

/**
 * @typedef {object} Layer
 * @property {string} label
 * @property {string} tone
 * @property {number[]} values One for each step; NaN leaves a gap.
 *
 * @typedef {object} Plot
 * @property {number[]} times The steps' edges, in seconds on the job's clock.
 * @property {[number, number]} span The times at the left and right border.
 * @property {Layer[]} layers From the bottom up.
 * @property {boolean} [lines] Draws each layer from zero instead of on top of the one before.
 * @property {Unit} unit
 *
 * @typedef {object} Unit
 * @property {(value: number) => string} format
 * @property {(peak: number) => number} ceiling The top of the axis for a given highest value.
 *
 * @typedef {object} Style
 * @property {string} label
 * @property {string} emptyText
 */

const HEIGHT = 190;
const MARGIN = { left: 80, right: 32, top: 10, bottom: 24 };
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
const TICK_PIXELS = 80;

/** A chart that follows its element's width, and reads out the step under the pointer or the arrow keys. */
export class Chart {
  element = html("div", "chart");
  /** Names the layers; to be put beside the chart. */
  legend = html("div", "legend");
  #style;
  /** @type {Plot} */
  #plot = { times: [], span: [0, 1], layers: [], unit: PLAIN };
  /** @type {number | undefined} The time that is read out. */
  #cursor;

  /** @param {Style} style */
  constructor(style) {
    this.#style = style;
    const { element } = this;
    Object.assign(element, { tabIndex: 0, role: "group", ariaLabel: style.label });
    onPoint(element, (clientX) => this.#point(clientX === undefined ? undefined : this.#timeAt(clientX)));
    element.addEventListener("keydown", (event) => this.#move(event.key));
    new ResizeObserver(() => this.#draw()).observe(element);
  }

  /** @param {Plot} plot */
  show(plot) {
    this.#plot = plot;
    fill(this.legend, ...plot.layers.map(({ label, tone }) => key(label, tone)));
    this.#draw();
  }

  get #width() {
    return Math.max(this.element.clientWidth - MARGIN.left - MARGIN.right, 1);
  }

  /** @param {number} time */
  #x(time) {
    const [start, end] = this.#plot.span;
    return MARGIN.left + Math.min(Math.max((time - start) / (end - start), 0), 1) * this.#width;
  }

  /** @param {number} clientX */
  #timeAt(clientX) {
    const [start, end] = this.#plot.span;
    const offset = clientX - this.element.getBoundingClientRect().left - MARGIN.left;
    return start + (offset / this.#width) * (end - start);
  }

  /** The step under the cursor, or a negative number. */
  get #step() {
    const cursor = this.#cursor;
    return cursor === undefined ? -1 : this.#plot.times.findIndex((time) => time > cursor) - 1;
  }

  /** @param {number | undefined} time */
  #point(time) {
    this.#cursor = time;
    this.#draw();
  }

  /** @param {string} keyName */
  #move(keyName) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[keyName];
    if (!direction) return;
    const { times } = this.#plot;
    this.#point(times[Math.min(Math.max(this.#step + direction, 0), times.length - 2)]);
  }

  #draw() {
    const { times, layers, lines, unit } = this.#plot;
    const picture = svg("svg", { height: HEIGHT });
    if (!layers.some(({ values }) => values.some(Number.isFinite))) {
      this.element.replaceChildren(picture, empty(this.#style.emptyText));
      return;
    }
    /** @param {number} depth */
    const floor = (depth) =>
      times.slice(1).map((_, i) => (lines ? 0 : sum(layers.slice(0, depth).map((l) => l.values[i]))));
    const floors = layers.map((_, depth) => floor(depth));
    const tops = layers.map(({ values }, depth) => values.map((value, i) => value + floors[depth][i]));
    const [bottom, top] = extent(tops.flat().filter(Number.isFinite), unit);
    /** @param {number} value */
    const y = (value) =>
      HEIGHT - MARGIN.bottom - ((value - bottom) / (top - bottom)) * (HEIGHT - MARGIN.top - MARGIN.bottom);

    picture.append(...this.#valueAxis(bottom, top, y), ...this.#timeAxis());
    const isStack = layers.length > 1 && !lines;
    for (const [depth, layer] of layers.entries()) {
      // Alone, zero is a result. In a stack, its edge would hide that of the layer below.
      const shown = layer.values.map((value) => (isStack ? value > 0 : Number.isFinite(value)));
      picture.append(toned(this.#band(floors[depth].map(y), tops[depth].map(y), shown), layer.tone));
    }
    this.element.classList.toggle("lines", Boolean(lines));
    this.element.replaceChildren(picture);
    if (this.#step >= 0) this.#readOut(picture, this.#step);
  }

  /**
   * @param {number} bottom
   * @param {number} top
   * @param {(value: number) => number} y
   */
  #valueAxis(bottom, top, y) {
    return Array.from({ length: ROWS + 1 }, (_, row) => bottom + ((top - bottom) * row) / ROWS).flatMap(
      (value) => [
        svg("path", { class: "rule", d: `M${MARGIN.left} ${Math.round(y(value)) + 0.5}h${this.#width}` }),
        svg(
          "text",
          { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" },
          this.#plot.unit.format(value),
        ),
      ],
    );
  }

  #timeAxis() {
    const [start, end] = this.#plot.span;
    const least = ((end - start) * TICK_PIXELS) / this.#width;
    const gap = TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400;
    const labels = [];
    for (let tick = Math.ceil(start / gap); tick * gap <= end; tick++) {
      const place = { x: this.#x(tick * gap), y: HEIGHT - 4, "text-anchor": "middle" };
      labels.push(svg("text", place, elapsed(tick * gap)));
    }
    return labels;
  }

  /**
   * @param {number[]} lower
   * @param {number[]} upper
   * @param {boolean[]} shown
   */
  #band(lower, upper, shown) {
    const xs = this.#plot.times.map((time) => this.#x(time));
    let [area, edge] = ["", ""];
    for (const step of shown.keys()) {
      if (!shown[step]) continue;
      area += `M${xs[step]} ${lower[step]}V${upper[step]}H${xs[step + 1]}V${lower[step]}Z`;
      edge += `${shown[step - 1] ? "L" : "M"}${xs[step]} ${upper[step]}H${xs[step + 1]}`;
    }
    return svg("g", {}, svg("path", { class: "area", d: area }), svg("path", { class: "edge", d: edge }));
  }

  /**
   * @param {SVGElement} picture
   * @param {number} step
   */
  #readOut(picture, step) {
    const { times, layers } = this.#plot;
    const x = (this.#x(times[step]) + this.#x(times[step + 1])) / 2;
    picture.append(svg("path", { class: "cursor", d: `M${x} ${MARGIN.top}V${HEIGHT - MARGIN.bottom}` }));
    const rows = layers.map(({ label, tone, values }) => {
      const text = Number.isFinite(values[step]) ? this.#plot.unit.format(values[step]) : UNKNOWN;
      return html("div", "pair", key(label, tone), text);
    });
    const readout = html("div", "readout", html("div", "muted", `at ${elapsed(times[step + 1])}`), ...rows);
    const width = this.element.clientWidth;
    Object.assign(readout.style, x < width / 2 ? { left: `${x + 12}px` } : { right: `${width - x + 12}px` });
    this.element.append(having(readout, { "aria-live": "polite" }));
  }
}

/**
 * The ends of an axis that holds these values, with zero on a rule.
 * @param {number[]} values
 * @param {Unit} unit
 */
function extent(values, { ceiling }) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const end = ceiling(Math.max(high, -low));
  return [low < 0 ? -end : 0, low < 0 && high === 0 ? 0 : end];
}
