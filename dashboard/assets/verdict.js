/** @file The diagnosis: its verdict, the split of time, the findings and the run's phases. */

/** @import { Diagnosis, Finding, Phase } from "./schema.js" */
import { report } from "./api.js";
import { fill, having, html, onPress, toned } from "./dom.js";
import { duration, elapsed, words } from "./format.js";
import { badge, button, key, prose } from "./widgets.js";

const STATES = {
  too_early: { label: "Too early to tell", tone: "muted" },
  healthy: { label: "Healthy", tone: "accent" },
  compute_bound: { label: "Compute-bound", tone: "accent" },
  slow: { label: "Waiting for data", tone: "warning" },
  failing: { label: "Reads are failing", tone: "danger" },
  stalled: { label: "Stalled", tone: "danger" },
};
/** @type {Record<string, {label: string, tone: string}>} For a job that is slow, but not for want of data. */
const OTHERWISE_SLOW = {
  checkpoints: { label: "Saving checkpoints", tone: "warning" },
  slow_rank: { label: "Waiting for a rank", tone: "warning" },
};
/** @type {Record<string, string>} Those whose identifier does not say it well. */
const CAUSES = {
  small_cache: "Cache too small",
  origin_errors: "Throttling or errors",
  uncacheable: "Uncacheable origin",
  slow_disk: "Slow disk tier",
  slow_shared: "Slow shared tier",
  slow_stage: "Slow pipeline stage",
  data_service: "Slow data service",
  no_reads: "No reads came through",
};
const COPIED_MS = 600;

/** @param {string} cause */
export function causeLabel(cause) {
  return CAUSES[cause] ?? words(cause);
}

/**
 * In whole percent, as the verdict has it.
 * @param {number} ratio
 */
export function share(ratio) {
  return ratio > 0 && ratio < 0.005 ? "<1%" : `${Math.round(ratio * 100)}%`;
}

/** @param {Diagnosis} diagnosis */
export function stateBadge({ state, findings }) {
  const { label, tone } = (state === "slow" && OTHERWISE_SLOW[findings[0]?.cause]) || STATES[state];
  return badge(label, tone);
}

export class Verdict {
  element = html("div", "contents");

  constructor() {
    onPress(this.element, "copy", copy);
  }

  /**
   * @param {Diagnosis} diagnosis
   * @param {number} startedMs
   * @param {HTMLElement[]} subject Says whose it is.
   */
  show(diagnosis, startedMs, subject) {
    /** @param {number} ms */
    const clock = (ms) => elapsed(Math.max(ms - startedMs, 0) / 1000);
    const { tone } = STATES[diagnosis.state];
    const isJudged = diagnosis.state !== "too_early" && diagnosis.state !== "failing";
    const stretch = isJudged ? `Judged from ${clock(diagnosis.from_ms)} to ${clock(diagnosis.to_ms)}` : "";
    const hero = html(
      "section",
      "card full hero",
      html(
        "header",
        "",
        html("div", "subject", stateBadge(diagnosis), ...subject),
        html("span", "muted", stretch),
      ),
      html("p", "verdict", ...prose(diagnosis.verdict)),
      html("div", "bars", ...(isJudged ? [split(diagnosis)] : []), ...phases(diagnosis.phases, clock)),
    );
    fill(
      this.element,
      having(toned(hero, tone), { "aria-label": "Verdict" }),
      ...diagnosis.findings.map((one) => finding(one, diagnosis)),
    );
  }
}

/**
 * @param {string} title
 * @param {string} aside
 * @param {{size: number, tone: string, text: string}[]} parts
 * @param {HTMLElement[]} keys
 */
function strip(title, aside, parts, keys) {
  const total = parts.reduce((sum, { size }) => sum + size, 0) || 1;
  const pieces = parts.map(({ size, tone, text }) => {
    const piece = having(toned(html("div"), tone), { title: text, role: "listitem", "aria-label": text });
    piece.style.flexGrow = `${(size / total) * 1000}`;
    return piece;
  });
  return html(
    "div",
    "stack",
    html("div", "pair muted", html("h2", "", title), aside),
    having(html("div", "strip", ...pieces), { role: "list", "aria-label": title }),
    html("div", "legend", ...keys),
  );
}

/** @param {Diagnosis} diagnosis */
function split({ has_steps: hasSteps, wait_share: waitShare, checkpoint_share: saving, waits }) {
  const parts = [
    { label: hasSteps ? "Computing" : "Not waiting", tone: "accent", size: 1 - waitShare - saving },
    { label: "Checkpoints", tone: "checkpoints", size: saving },
    ...waits.map(({ cause, share: size }) => ({ label: causeLabel(cause), tone: cause, size })),
  ]
    .filter(({ size }) => size > 0)
    .map((part) => ({ ...part, text: `${part.label} ${share(part.size)}` }));
  const keys = parts.map(({ text, tone }) => key(text, tone));
  return strip("Where the time goes", hasSteps ? "" : "The job marks no steps", parts, keys);
}

/**
 * @param {Phase[]} all
 * @param {(ms: number) => string} clock
 */
function phases(all, clock) {
  if (!all.length) return [];
  const parts = all.map((phase) => {
    const cause = phase.state === "slow" && phase.cause;
    const { label, tone } = cause ? { label: causeLabel(cause), tone: cause } : STATES[phase.state];
    const text = `${clock(phase.from_ms)} to ${clock(phase.to_ms)}: ${label}, waiting ${share(phase.wait_share)}`;
    return { label, tone, text, size: phase.to_ms - phase.from_ms };
  });
  const keys = [...new Map(parts.map(({ label, tone }) => [label, tone]))].map((pair) => key(...pair));
  return [
    strip(
      "Phases of the run",
      `${clock(all[0].from_ms)} to ${clock(all[all.length - 1].to_ms)}`,
      parts,
      keys,
    ),
  ];
}

/**
 * @param {Finding} one
 * @param {Diagnosis} diagnosis
 */
function finding(one, { epoch_seconds: now }) {
  const flag = one.change?.flag;
  const spelled = flag && !one.advice.includes(`\`${flag}\``) ? [html("code", "", flag)] : [];
  const copyable = [...spelled, ...(flag && !report ? [button("Copy flag", "copy", flag)] : [])];
  const epoch = one.epoch_seconds === null ? "" : `${duration(one.epoch_seconds)} an epoch`;
  const parts = [
    html(
      "div",
      "stack",
      html("h2", "", key(one.title, one.cause), html("span", "muted", `${share(one.share)} of the time`)),
      html("ul", "", ...one.evidence.map((line) => html("li", "", ...prose(line)))),
    ),
    html(
      "div",
      "stack",
      html("h3", "muted", "What to do"),
      html("p", "", ...prose(one.advice)),
      html("p", "flag", ...copyable),
    ),
    html(
      "div",
      "gain",
      html("h3", "muted", "Predicted gain"),
      html(
        "p",
        "figure",
        `${one.speedup.toFixed(one.speedup < 1.1 ? 2 : 1)}×`,
        html("small", "", " as fast"),
      ),
      html("p", "muted", epoch && now !== null ? `${epoch}, not ${duration(now)}` : epoch),
    ),
  ];
  // Where nothing was seen, nothing is predicted.
  if (one.cause === "no_reads") parts.pop();
  return having(html("article", "card full finding", ...parts), { "aria-label": one.title });
}

/**
 * @param {string} flag
 * @param {HTMLElement} pressed
 */
async function copy(flag, pressed) {
  try {
    await navigator.clipboard.writeText(flag);
    // The next refresh puts the title back, perhaps at once; the colour lasts.
    pressed.textContent = "Copied";
    pressed.animate(
      { color: ["var(--card)", "var(--card)"], background: ["var(--accent)", "var(--accent)"] },
      COPIED_MS,
    );
  } catch {
    // Plain HTTP beyond loopback has no clipboard; the user's own Ctrl-C still works.
    const codes = [...(pressed.closest("article")?.querySelectorAll("code") ?? [])];
    getSelection()?.selectAllChildren(codes.find((code) => code.textContent === flag) ?? pressed);
  }
}
