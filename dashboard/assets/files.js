/** @file A cache's files: a searchable list with a map of each one's blocks, and the commands on them. */

/** @import { CacheSnapshot, Command, FilePage, FileRow, Warming } from "./schema.js" */
import { explain, report, sendCommand } from "./api.js";
import { fill, having, html, onPress, toned } from "./dom.js";
import { bytes, count, counted, duration, percent, UNKNOWN } from "./format.js";
import { Listing } from "./listing.js";
import { parameter, reload } from "./route.js";
import { sum } from "./series.js";
import { button, card, empty, gauge, given, key, table } from "./widgets.js";

/** What each command does, and what is said once it has been sent. */
const WORDS = {
  warm: ["warm ", "Asked to warm "],
  evict: ["evict ", "Evicted "],
  cancel_warming: ["cancel the warming", "Asked to stop warming"],
};

export class Files {
  #listing = new Listing("Search files");
  #legend = html("div", "legend");
  #rows = html("div");
  #warming = html("div", "stack");
  #outcome = having(html("p", "outcome"), { "aria-live": "polite" });
  #cache = "";
  element;

  constructor() {
    const tools = html("div", "tools", this.#listing.search, ...(report ? [] : [this.#warmBox()]));
    const parts = [tools, this.#outcome, this.#warming, this.#rows, this.#listing.pager];
    this.element = card("Files", "full", this.#legend, ...parts);
    for (const command of /** @type {const} */ (["warm", "evict"])) {
      onPress(this.#rows, command, (url) => this.#send({ command, url }));
    }
    onPress(this.#warming, "cancel", () => this.#send({ command: "cancel_warming", url: "" }));
  }

  /**
   * @param {CacheSnapshot} cache
   * @param {string[]} tiers Fastest first.
   * @param {FilePage} page
   */
  show(cache, tiers, { files, next, total }) {
    if (cache.name !== this.#cache) fill(this.#outcome);
    this.#cache = cache.name;
    fill(this.#legend, ...tiers.map((tier) => key(place(tier), tier)), key("not cached", "line"));
    fill(this.#warming, ...(cache.warming ? progress(cache.warming) : []));
    const isNarrowed = parameter("search") || parameter("after");
    const headings = ["File", "Size", "Signature", "Age", "Cached blocks", ...(report ? [] : ["Actions"])];
    const rows = files.map((file) => row(file, tiers));
    const none = empty(isNarrowed ? "No file matches." : "The cache knows no file yet.");
    fill(this.#rows, rows.length ? table(headings, rows, "files") : none);

    const kept = report?.files[cache.name]?.files.length ?? cache.files;
    const of =
      total === null || total === files.length
        ? counted(files.length, "file")
        : `${files.length} of ${counted(total, "file")}`;
    const cut =
      kept < cache.files ? `. The report holds the first ${count(kept)} of ${count(cache.files)}` : "";
    this.#listing.show(files.length ? `${of}${cut}` : "", next);
  }

  /** Not a form, since the content security policy lets none be sent. */
  #warmBox() {
    const label = "URL, prefix or glob to warm";
    const input = /** @type {HTMLInputElement} */ (html("input"));
    having(input, { placeholder: label, "aria-label": label, spellcheck: "false" });
    const start = having(html("button", "primary", "Warm"), { type: "button" });
    const warm = () =>
      input.value.trim() ? this.#send({ command: "warm", url: input.value.trim() }) : input.focus();
    start.addEventListener("click", warm);
    input.addEventListener("keydown", (event) => event.key === "Enter" && warm());
    return html("div", "joined", input, start);
  }

  /** @param {Command} command */
  async #send(command) {
    try {
      await sendCommand(this.#cache, command);
      fill(this.#outcome, WORDS[command.command][1], given(command.url));
      reload();
    } catch (error) {
      const parts = [
        `Could not ${WORDS[command.command][0]}`,
        given(command.url),
        ". ",
        given(explain(error)),
      ];
      fill(this.#outcome, html("span", "error", ...parts));
    }
  }
}

/** @param {string} tier */
function place(tier) {
  return { memory: "in memory", disk: "on disk" }[tier] ?? `in the ${tier} tier`;
}

/** @param {Warming} warming */
function progress({ is_running: isRunning, files, done_bytes: done, total_bytes: total, error }) {
  const label = `${isRunning ? "Warming" : error ? "Tried to warm" : "Warmed"} ${counted(files, "file")}`;
  const bar = gauge(label, `${bytes(done)} of ${bytes(total)}`, done / total, "accent");
  if (isRunning && !report) return [bar, html("p", "", button("Cancel", "cancel", "the warming"))];
  if (!error) return [bar];
  return [...(files ? [bar] : []), html("p", "error", "Warming failed: ", given(error))];
}

/**
 * @param {FileRow} file
 * @param {string[]} tiers
 */
function row(file, tiers) {
  const signature = having(html("span", "signature", given(file.signature ?? "none")), {
    title: file.signature ?? "The origin gives no strong validator, so this file is not cached",
  });
  const actions = html(
    "span",
    "actions",
    button("Warm", "warm", file.url),
    button("Evict", "evict", file.url),
  );
  // No time of a check is kept across a restart.
  const age = file.age_seconds < 1e9 ? duration(Math.floor(file.age_seconds)) : "not checked";
  const cells = [given(file.url), bytes(file.size), signature, age];
  return [...cells, blockMap(file, tiers), ...(report ? [] : [actions])];
}

/**
 * Each slice is filled from the bottom by its tiers, a faster one in front of a slower one.
 * @param {FileRow} file
 * @param {string[]} tiers
 */
function blockMap({ map, blocks }, tiers) {
  if (!map.length) return UNKNOWN;
  const slices = map.map((slice) => {
    const levels = tiers
      .filter((tier) => slice[tier] > 0)
      .map((tier) => {
        const level = toned(html("i"), tier);
        level.style.height = `${slice[tier] * 100}%`;
        return level;
      });
    return html("span", "", ...levels.reverse());
  });
  /** @param {(slice: Record<string, number>) => number} share */
  const mean = (share) => percent(sum(map.map(share)) / map.length);
  const shares = tiers.map((tier) => `${mean((slice) => slice[tier] ?? 0)} ${place(tier)}`);
  const label = `${counted(blocks, "block")}: ${shares.join(", ")}`;
  const picture = having(html("span", "map", ...slices), { role: "img", "aria-label": label, title: label });
  return html(
    "span",
    "mapped",
    picture,
    mean((slice) => Math.max(...Object.values(slice))),
  );
}
