/** @file The frame: picks the page that the address names, polls the server and says when it is away. */

/** @import { History, Snapshots } from "./api.js" */
import { fetchHistory, fetchSnapshots, Refused } from "./api.js";
import { byId, fill, html } from "./dom.js";
import { elapsed } from "./format.js";
import { overview } from "./pages/overview.js";
import { offerThemes } from "./theme.js";

/**
 * @typedef {object} View All that a page shows at one moment.
 * @property {Snapshots} snapshots
 * @property {History} history
 * @property {number} rangeSeconds How far charts look back; Infinity for the whole run.
 *
 * @typedef {object} Page
 * @property {string} id Its name in the address.
 * @property {string} title
 * @property {string[]} metrics Those whose history it needs.
 * @property {(root: HTMLElement) => (view: View) => void} mount Builds the page, and returns what updates it.
 */

/** @type {Page[]} */
const PAGES = [overview];
const RANGES = [
  { id: "all", title: "Whole run", seconds: Infinity },
  { id: "1h", title: "1 h", seconds: 3600 },
  { id: "10m", title: "10 min", seconds: 600 },
  { id: "1m", title: "1 min", seconds: 60 },
];
const POLL_MS = 1000;

/** @type {{page: Page, update: (view: View) => void} | undefined} */
let mounted;
/** @type {{snapshots: Snapshots, history: History, at: Date} | undefined} */
let latest;

/** The view that an address such as `#overview?range=1m` asks for. */
function route() {
  const [pageId, query] = location.hash.slice(1).split("?");
  const rangeId = new URLSearchParams(query).get("range");
  return {
    page: PAGES.find(({ id }) => id === pageId) ?? PAGES[0],
    range: RANGES.find(({ id }) => id === rangeId) ?? RANGES[0],
  };
}

/**
 * @param {string} title
 * @param {string} href
 * @param {boolean} current
 */
function link(title, href, current) {
  return Object.assign(html("a", "", title), { href, ariaCurrent: current ? "true" : null });
}

function render() {
  const { page, range } = route();
  fill(byId("title"), page.title);
  fill(byId("pages"), ...PAGES.map((to) => link(to.title, `#${to.id}?range=${range.id}`, to === page)));
  fill(byId("ranges"), ...RANGES.map((to) => link(to.title, `#${page.id}?range=${to.id}`, to === range)));
  if (!latest) return;

  const { snapshots, history } = latest;
  if (mounted?.page !== page) mounted = { page, update: page.mount(byId("page")) };
  mounted.update({ snapshots, history, rangeSeconds: range.seconds });
  const uptime = elapsed(Math.floor((snapshots.time_ms - snapshots.started_ms) / 1000));
  fill(byId("about"), `Tensorweir ${snapshots.version} · up ${uptime}`);
}

/** @param {string} problem Empty while the server answers. */
function showConnection(problem) {
  const age = latest ? ` These figures are from ${latest.at.toLocaleTimeString()}.` : "";
  byId("status").dataset.state = problem ? "lost" : "live";
  fill(byId("status"), problem ? "Disconnected" : "Live");
  fill(byId("notice"), problem && `${problem}${age} Trying again.`);
  byId("notice").hidden = !problem;
  byId("page").classList.toggle("stale", Boolean(problem));
}

async function refresh() {
  try {
    const [snapshots, history] = await Promise.all([fetchSnapshots(), fetchHistory(route().page.metrics)]);
    latest = { snapshots, history, at: new Date() };
    showConnection("");
  } catch (error) {
    const refusal = error instanceof Refused && `The server refused: ${error.message}.`;
    showConnection(refusal || "The job does not answer; it may have ended.");
  }
  render();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

offerThemes(byId("theme"));
addEventListener("hashchange", render);
render();
poll();
