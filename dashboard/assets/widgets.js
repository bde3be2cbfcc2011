/** @file The parts that pages are made of. */

/** @import { Child } from "./dom.js" */
import { having, html, toned } from "./dom.js";

/**
 * @param {string} title
 * @param {"half" | "half tall" | "full"} width
 * @param {Child} aside
 * @param {...Child} body
 */
export function card(title, width, aside, ...body) {
  const header = html("header", "", html("h2", "", given(title)), html("div", "muted", aside));
  return having(html("section", `card ${width}`, header, ...body), { "aria-label": title });
}

/**
 * A tile with one large figure, whose unit is set smaller.
 * @param {string} label
 * @param {string} figure
 * @param {string} detail
 */
export function tile(label, figure, detail) {
  const [, number, unit] = /^([^ %]*)(.*)$/.exec(figure) ?? [];
  const large = html("p", "figure", number, html("small", "", unit));
  const parts = [html("h2", "muted", label), large, html("p", "muted", detail)];
  return having(html("section", "card tile", ...parts), { "aria-label": label });
}

/**
 * A bar, to stand beside the same figure as text.
 * @param {number} ratio
 * @param {string} tone
 */
export function meter(ratio, tone = "accent") {
  const bar = toned(html("div"), tone);
  bar.style.width = `${Math.min(ratio || 0, 1) * 100}%`;
  return html("div", "meter", bar);
}

/**
 * @param {string} label
 * @param {string} tone
 */
export function key(label, tone) {
  return toned(html("span", "key", given(label)), tone);
}

/** @param {Child[][]} pairs Each a label and its value. */
export function facts(pairs) {
  const rows = pairs.map(([label, value]) =>
    html("div", "pair", html("dt", "", label), html("dd", "", value)),
  );
  return html("dl", "facts", ...rows);
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 * @param {string} className
 */
export function table(headings, rows, className = "") {
  const head = html("tr", "", ...headings.map((heading) => html("th", "", heading)));
  const body = rows.map((cells) => html("tr", "", ...cells.map((cell) => html("td", "", cell))));
  return html("div", "scroll", html("table", className, html("thead", "", head), html("tbody", "", ...body)));
}

/** @param {string} reason */
export function empty(reason) {
  return html("p", "empty", reason);
}

/**
 * Text that a user or a server chose. It wraps anywhere, and its direction does not spread to its neighbours.
 * @param {string} text
 */
export function given(text) {
  return html("bdi", "", text);
}

/**
 * A sentence in which what stands in backticks is set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", "", part) : withUnits(part)));
}

/**
 * Keeps each number on one line with its unit.
 * @param {string} text
 */
function withUnits(text) {
  const parts = text.split(/(\d[\d.,]* (?:[KMGTP]iB|B|[mµ]?s|min|h)\b)/);
  return html("span", "", ...parts.map((part, index) => (index % 2 ? html("span", "unbroken", part) : part)));
}

/**
 * @param {Child} title
 * @param {string} href
 * @param {boolean} current
 */
export function link(title, href, current = false) {
  return having(html("a", "", title), { href, "aria-current": current ? "true" : undefined });
}

/**
 * A button for `onPress`.
 * @param {string} title
 * @param {string} action
 * @param {string} value
 */
export function button(title, action, value) {
  const attributes = { type: "button", "data-action": action, "data-value": value };
  return having(html("button", "", title), { ...attributes, "aria-label": `${title} ${value}` });
}

/**
 * @param {string} label
 * @param {string} tone
 */
export function badge(label, tone) {
  return toned(html("span", "badge", label), tone);
}

/**
 * A label and a figure above a bar.
 * @param {Child} label
 * @param {string} figure
 * @param {number} ratio
 * @param {string} tone
 */
export function gauge(label, figure, ratio, tone) {
  const heading = html("div", "pair", html("span", "", label), html("span", "amount", figure));
  return html("div", "gauge", heading, meter(ratio, tone));
}
