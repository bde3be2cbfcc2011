/** @file The frame: picks the page that the address names, polls the server and says when it is away. */

/** @import { Diagnosis, History, Job, Report, Snapshots } from "./schema.js" */
import { explain, fetchDiagnosis, fetchHistory, fetchJobs, fetchSnapshots, report } from "./api.js";
import { byId, fill, having, html } from "./dom.js";
import { counted, elapsed } from "./format.js";
import { cache } from "./pages/cache.js";
import { metrics } from "./pages/metrics.js";
import { overview } from "./pages/overview.js";
import { runtime } from "./pages/runtime.js";
import { address, pageId, parameter } from "./route.js";
import { offerThemes } from "./theme.js";
import { ACTIVITY } from "./timeline.js";
import { empty, given, link } from "./widgets.js";

/**
 * @template Extra
 * @typedef {object} View All that a page shows at one moment.
 * @property {Snapshots} snapshots
 * @property {Diagnosis} diagnosis
 * @property {Job[]} jobs
 * @property {History} history
 * @property {Extra} extra What the page's `load` gave.
 * @property {number} rangeSeconds How far charts look back; Infinity for the whole run.
 */

/**
 * @template Extra
 * @typedef {object} Page
 * @property {string} id Its name in the address.
 * @property {string} title
 * @property {() => string[]} metrics Those whose history it needs, beside `ACTIVITY`.
 * @property {(snapshots: Snapshots) => Promise<Extra>} [load] Fetches what else it needs.
 * @property {(root: HTMLElement) => (view: View<Extra>) => void} mount Builds it, and returns what updates it.
 */

/** @type {Page<any>[]} */
const PAGES = [overview, cache, runtime, metrics];
const RANGES = [
  { id: "", title: "Whole run", seconds: Infinity },
  { id: "1h", title: "1 h", seconds: 3600 },
  { id: "10m", title: "10 min", seconds: 600 },
  { id: "1m", title: "1 min", seconds: 60 },
];
const POLL_MS = 1000;
const OPENLY_LISTED_URLS = 5;

/** @type {{page: Page<unknown>, startedMs: number, update: (view: View<unknown>) => void} | undefined} */
let mounted;
/** @type {Map<Page<unknown>, {view: View<unknown>, at: Date}>} Each page's last answer, for when there is none. */
const answers = new Map();
/** Counts refreshes, so that a late answer cannot replace a newer one. */
let newest = 0;

function route() {
  return {
    page: PAGES.find(({ id }) => id === pageId()) ?? PAGES[0],
    range: RANGES.find(({ id }) => id === parameter("range")) ?? RANGES[0],
  };
}

function showNavigation() {
  const { page, range } = route();
  document.title = `${page.title} · Tensorweir${report ? " report" : ""}`;
  fill(byId("title"), page.title);
  fill(byId("pages"), ...PAGES.map((to) => link(to.title, address({}, to.id), to === page)));
  fill(
    byId("ranges"),
    ...RANGES.map((to) => link(to.title, address({ range: to.id }, page.id), to === range)),
  );
}

function showPage() {
  const { page, range } = route();
  const view = answers.get(page)?.view;
  if (!view) {
    mounted = undefined;
    byId("page").replaceChildren(empty("This page will fill in when the job answers."));
    return;
  }
  const { version, time_ms: nowMs, started_ms: startedMs } = view.snapshots;
  // Another start is another job, of which nothing on the page is true.
  if (mounted?.page !== page || mounted.startedMs !== startedMs) {
    const root = html("div", "grid");
    byId("page").replaceChildren(root);
    mounted = { page, startedMs, update: page.mount(root) };
  }
  mounted.update({ ...view, rangeSeconds: range.seconds });
  const uptime = elapsed(Math.floor((nowMs - startedMs) / 1000));
  fill(byId("about"), `Tensorweir ${version} · ${report ? "ran for" : "up"} ${uptime}`);
}

/** @param {string} problem Empty while the server answers. */
function showConnection(problem) {
  const at = answers.get(route().page)?.at;
  const age = at ? ` These figures are from ${at.toLocaleTimeString()}.` : "";
  byId("status").dataset.state = problem ? "lost" : "live";
  fill(byId("status"), problem ? "Disconnected" : "Live");
  fill(byId("notice"), problem && `${problem}${age} Trying again.`);
  byId("notice").hidden = !problem;
  byId("page").classList.toggle("stale", Boolean(problem));
}

/** @param {Report} report */
function introduce({ snapshots, urls, jobs }) {
  const failure = jobs.some(({ end }) => end === "failed")
    ? [html("strong", "error", " The job failed.")]
    : [];
  const ended = new Date(snapshots.time_ms).toLocaleString();
  const list = html("ul", "", ...urls.map((url) => html("li", "", given(url))));
  const read = html("details", "", html("summary", "", `Read from ${counted(urls.length, "URL")}`), list);
  fill(
    byId("about-report"),
    html(
      "p",
      "",
      html("strong", "", "This is a report"),
      ` of a job as it stood on ${ended}. It does not update.`,
      ...failure,
    ),
    urls.length
      ? having(read, { open: urls.length <= OPENLY_LISTED_URLS ? "" : undefined })
      : html("p", "muted", "No URL was read through a cache."),
  );
  fill(byId("status"), "Report");
  byId("about-report").hidden = false;
  byId("exports").hidden = true;
}

async function refresh() {
  const [ticket, { page }] = [++newest, route()];
  let problem = "";
  try {
    const [snapshots, diagnosis, jobs, history] = await Promise.all([
      fetchSnapshots(),
      fetchDiagnosis(),
      fetchJobs(),
      fetchHistory([...ACTIVITY, ...page.metrics()]),
    ]);
    const view = {
      snapshots,
      diagnosis,
      jobs,
      history,
      extra: await page.load?.(snapshots),
      rangeSeconds: Infinity,
    };
    if (ticket === newest) answers.set(page, { view, at: new Date() });
  } catch (error) {
    problem = explain(error);
  }
  if (ticket !== newest) return;
  if (!report) showConnection(problem);
  showPage();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

offerThemes(byId("theme"));
addEventListener("hashchange", () => {
  showNavigation();
  refresh();
});
showNavigation();
if (report) {
  introduce(report);
  refresh();
} else poll();
