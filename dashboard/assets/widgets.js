/** @file The parts that pages are made of. */

/** @import { Child } from "./dom.js" */
import { html, toned } from "./dom.js";

/**
 * @param {string} title
 * @param {"half" | "full"} width
 * @param {Child} aside
 * @param {Child} body
 */
export function card(title, width, aside, body) {
  const header = html("header", "", html("h2", "", title), html("div", "muted", aside));
  return html("section", `card ${width}`, header, body);
}

/**
 * The contents of a tile with one large figure, whose unit is set smaller.
 * @param {string} label
 * @param {string} figure
 * @param {string} detail
 */
export function tile(label, figure, detail) {
  const [, number, unit] = /^([^ %]*)(.*)$/.exec(figure) ?? [];
  const large = html("p", "figure", number, html("small", "", unit));
  return [html("h2", "muted", label), large, html("p", "muted", detail)];
}

/**
 * A bar, to stand beside the same figure as text.
 * @param {number} ratio
 */
export function meter(ratio) {
  const bar = html("div");
  bar.style.width = `${Math.min(ratio || 0, 1) * 100}%`;
  return html("div", "meter", bar);
}

/**
 * @param {string} label
 * @param {string} tone
 */
export function key(label, tone) {
  return toned(html("span", "key", label), tone);
}

/** @param {string[][]} pairs Each a label and its value. */
export function facts(pairs) {
  const rows = pairs.map(([label, value]) =>
    html("div", "pair", html("dt", "", label), html("dd", "", value)),
  );
  return html("dl", "facts", ...rows);
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = html("tr", "", ...headings.map((heading) => html("th", "", heading)));
  const body = rows.map((cells) => html("tr", "", ...cells.map((cell) => html("td", "", cell))));
  return html("div", "scroll", html("table", "", html("thead", "", head), html("tbody", "", ...body)));
}

/** @param {string} reason */
export function empty(reason) {
  return html("p", "empty", reason);
}
