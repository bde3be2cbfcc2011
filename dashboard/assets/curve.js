/** @file The predicted hit ratio by cache size, on a logarithmic axis, with the present size marked. */

/** @import { Prediction } from "./schema.js" */
import { having, html, onPoint, svg } from "./dom.js";
import { bytes, percent } from "./format.js";
import { empty } from "./widgets.js";

const HEIGHT = 220;
const MARGIN = { left: 46, right: 28, top: 28, bottom: 24 };
const TICK_PIXELS = 72;

/** Reads out the size under the pointer or the arrow keys. */
export class Curve {
  element = html("div", "chart curve");
  /** @type {Prediction[]} */
  #points = [];
  #here = 1;
  /** The index of the point that is read out, or -1. */
  #chosen = -1;

  constructor() {
    const { element } = this;
    having(element, { tabindex: "0", role: "group", "aria-label": "Predicted hit ratio by cache size" });
    onPoint(element, (clientX) => {
      if (clientX === undefined) return this.#choose(-1);
      const x = clientX - element.getBoundingClientRect().left;
      const distances = this.#points.map((point) => Math.abs(this.#x(point.capacity_bytes) - x));
      this.#choose(distances.indexOf(Math.min(...distances)));
    });
    element.addEventListener("keydown", ({ key }) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (direction) this.#choose(Math.min(Math.max(this.#chosen + direction, 0), this.#points.length - 1));
    });
    new ResizeObserver(() => this.#draw()).observe(element);
  }

  /**
   * @param {Prediction[]} points By rising size. Nothing larger does better than the last.
   * @param {number} here The cache's size in bytes.
   */
  show(points, here) {
    this.#points = points.filter((point) => point.capacity_bytes > 0);
    this.#here = Math.max(here, 1);
    this.#draw();
  }

  /** @param {number} index */
  #choose(index) {
    this.#chosen = index;
    this.#draw();
  }

  get #width() {
    return Math.max(this.element.clientWidth - MARGIN.left - MARGIN.right, 1);
  }

  /** The powers of two at the ends of the axis. */
  get #powers() {
    const logs = [this.#here, ...this.#points.map((point) => point.capacity_bytes)].map(Math.log2);
    return [Math.floor(Math.min(...logs)), Math.floor(Math.max(...logs)) + 1];
  }

  /** @param {number} size */
  #x(size) {
    const [low, high] = this.#powers;
    return MARGIN.left + ((Math.log2(size) - low) / (high - low)) * this.#width;
  }

  #draw() {
    const points = this.#points;
    const picture = svg("svg", { height: HEIGHT });
    if (!points.length) {
      this.element.replaceChildren(picture, empty("Too little has been read to predict from."));
      return;
    }
    const corners = points.map((point) => `${this.#x(point.capacity_bytes)} ${y(point.hit_ratio)}`);
    const edge = `M${corners.join("L")}H${MARGIN.left + this.#width}`;
    picture.append(
      ...this.#axes(),
      svg("path", { class: "area", d: `${edge}V${y(0)}H${this.#x(points[0].capacity_bytes)}Z` }),
      svg("path", { class: "edge", d: edge }),
      ...this.#mark(this.#here, "here", `You are here: ${bytes(this.#here)}`),
    );
    this.element.replaceChildren(picture);
    const chosen = points[this.#chosen];
    if (!chosen) return;
    const { capacity_bytes: size, hit_ratio: ratio, missed_bytes: missed } = chosen;
    picture.append(svg("circle", { cx: this.#x(size), cy: y(ratio), r: 4 }));
    const text = `${bytes(size)}: ${percent(ratio)} hits, ${bytes(missed)} missed`;
    this.element.append(having(html("div", "readout", text), { "aria-live": "polite" }));
  }

  #axes() {
    const rules = [0, 0.25, 0.5, 0.75, 1].flatMap((ratio) => [
      svg("path", { class: "rule", d: `M${MARGIN.left} ${Math.round(y(ratio)) + 0.5}h${this.#width}` }),
      svg("text", { x: MARGIN.left - 8, y: y(ratio) + 4, "text-anchor": "end" }, percent(ratio)),
    ]);
    const [low, high] = this.#powers;
    const gap = Math.ceil(((high - low) * TICK_PIXELS) / this.#width);
    for (let power = low; power <= high; power += gap) {
      rules.push(
        svg("text", { x: this.#x(2 ** power), y: HEIGHT - 4, "text-anchor": "middle" }, bytes(2 ** power)),
      );
    }
    return rules;
  }

  /**
   * @param {number} size
   * @param {string} className
   * @param {string} label
   */
  #mark(size, className, label) {
    const x = this.#x(size);
    const anchor = x > MARGIN.left + this.#width / 2 ? "end" : "start";
    return [
      svg("path", { class: className, d: `M${x} ${MARGIN.top - 8}V${y(0)}` }),
      svg("text", { class: className, x, y: MARGIN.top - 14, "text-anchor": anchor }, label),
    ];
  }
}

/** @param {number} ratio */
function y(ratio) {
  return HEIGHT - MARGIN.bottom - ratio * (HEIGHT - MARGIN.top - MARGIN.bottom);
}
