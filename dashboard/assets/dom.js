/** @file Builds elements. Strings only ever become text nodes, so names from users cannot become markup. */

/** @typedef {Node | string} Child */

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function html(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Child} children
 * @returns {SVGElement}
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Gives an element one of the style sheet's colours.
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {string} tone
 * @returns {T}
 */
export function toned(element, tone) {
  element.style.setProperty("--tone", `var(--${tone})`);
  return element;
}

/**
 * Replaces an element's children only if they differ, which keeps a selection in what stands still.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const next = /** @type {Element} */ (element.cloneNode());
  next.append(...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}
