/** @file The search box and the pager of a long list, whose state is in the address. */

import { fill, having, html } from "./dom.js";
import { address, amend, parameter } from "./route.js";
import { link } from "./widgets.js";

const TYPING_PAUSE_MS = 150;

/** @param {number} limit */
export function listQuery(limit) {
  return { search: parameter("search"), after: parameter("after"), limit };
}

export class Listing {
  search = /** @type {HTMLInputElement} */ (html("input"));
  pager = html("nav", "pager");
  /** @type {Map<string, string>} The `after` of the page before each page that was reached by "Next". */
  #previous = new Map();
  /** @type {number | undefined} */
  #typing;

  /** @param {string} label */
  constructor(label) {
    having(this.search, { type: "search", placeholder: label, "aria-label": label, spellcheck: "false" });
    having(this.pager, { "aria-label": "Pages of the list" });
    this.search.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => {
        this.#typing = undefined;
        this.#previous.clear();
        if (this.search.isConnected) amend({ search: this.search.value, after: "" });
      }, TYPING_PAUSE_MS);
    });
  }

  /**
   * @param {string} summary
   * @param {string | null} next
   */
  show(summary, next) {
    if (this.#typing === undefined) this.search.value = parameter("search");
    const after = parameter("after");
    if (next) this.#previous.set(next, after);
    const before = this.#previous.get(after);
    /** @type {(title: string, to: string | null) => HTMLElement} */
    const step = (title, to) =>
      to === null ? html("span", "off", title) : link(title, address({ after: to }));
    const back = step(after && before === undefined ? "First" : "Previous", after ? (before ?? "") : null);
    fill(this.pager, html("span", "muted", summary), ...(after || next ? [back, step("Next", next)] : []));
  }
}
