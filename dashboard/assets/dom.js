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
 * Gives an element one of the style sheet's colours, or grey if it has none of that name.
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {string} tone
 * @returns {T}
 */
export function toned(element, tone) {
  element.style.setProperty("--tone", `var(--${tone}, var(--muted))`);
  return element;
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Record<string, string | undefined>} attributes Those that are undefined are left out.
 * @returns {T}
 */
export function having(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, value);
  }
  return element;
}

/**
 * Makes an element's children look like these by changing only what differs, which keeps the focus, a
 * selection and scrolling. The given nodes may be discarded, so they must carry no listeners.
 * @param {Element} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  const old = [...element.childNodes];
  for (const [index, child] of children.entries()) {
    const next = typeof child === "string" ? new Text(child) : child;
    const node = old[index];
    if (!node) element.append(next);
    else if (node.isEqualNode(next)) continue;
    else if (node instanceof HTMLElement && next instanceof HTMLElement && node.tagName === next.tagName) {
      copyAttributes(next, node);
      fill(node, ...next.childNodes);
    } else node.replaceWith(next);
  }
  for (const node of old.slice(children.length)) node.remove();
}

/**
 * @param {HTMLElement} from
 * @param {HTMLElement} to
 */
function copyAttributes(from, to) {
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) {
    // The content security policy admits styles only through the object model.
    if (name === "style") to.style.cssText = value;
    else if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
}

/**
 * Handles presses of the buttons under `root` that carry `data-action`, whenever they were added.
 * @param {HTMLElement} root
 * @param {string} action
 * @param {(value: string, button: HTMLElement) => void} handle Gets the button's `data-value`.
 */
export function onPress(root, action, handle) {
  root.addEventListener("click", ({ target, detail: clicks }) => {
    // By a double click's second half, another row's button may have moved under the pointer.
    if (clicks > 1) return;
    const button = target instanceof Element && target.closest(`[data-action="${action}"]`);
    if (button instanceof HTMLElement) handle(button.dataset.value ?? "", button);
  });
}

/**
 * Follows a mouse, a pen or a finger. A finger leaves when it is lifted, so what it chose stays until the focus goes.
 * @param {HTMLElement} element
 * @param {(clientX: number | undefined) => void} point Gets nothing when there is no more to point at.
 */
export function onPoint(element, point) {
  element.addEventListener("pointerdown", ({ clientX }) => point(clientX));
  element.addEventListener("pointermove", ({ clientX }) => point(clientX));
  element.addEventListener("pointerleave", ({ pointerType }) => pointerType !== "touch" && point(undefined));
  element.addEventListener("blur", () => point(undefined));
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
