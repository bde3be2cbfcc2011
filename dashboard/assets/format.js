/** @file Numbers as text, with their units. A value that is not known is a dash, never a zero. */

export const UNKNOWN = "–";

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4, notation: "compact" });
/** From here on a compact number would end in "B", which reads as bytes. */
const LEAST_EXPONENTIAL = 999.95e6;

/** @param {number} value */
function brief(value) {
  return (value < 100 ? short : whole).format(value);
}

/** @param {number} value */
export function count(value) {
  return whole.format(value);
}

/**
 * @param {number} value
 * @param {string} noun One that takes an "s".
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {string} identifier Such as `first_read`. */
export function words(identifier) {
  return identifier.charAt(0).toUpperCase() + identifier.slice(1).replaceAll("_", " ");
}

/** @param {number} value A number of any size, with no unit. */
export function figure(value) {
  if (!Number.isFinite(value)) return UNKNOWN;
  const size = Math.abs(value);
  return size !== 0 && (size < 1e-4 || size >= LEAST_EXPONENTIAL)
    ? value.toExponential(2)
    : precise.format(value);
}

/** @param {number | null | undefined} value A job's own figure: null if it is not finite. */
export function reported(value) {
  return value === null ? "NaN" : figure(value ?? Number.NaN);
}

/** @param {number} value */
export function bytes(value) {
  if (!Number.isFinite(value)) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  // Without the comma of "1,010 MiB", so that the flags take it as it stands.
  return `${brief(value / 1024 ** power).replace(",", "")} ${BYTE_UNITS[power]}`;
}

/**
 * A size that is no less than `value`, as it is typed after a flag.
 * @param {number} value
 */
export function typedSize(value) {
  const power = value >= 10 * 1024 ** 3 ? 3 : 2;
  return `${Math.ceil(value / 1024 ** power)}${BYTE_UNITS[power]}`;
}

/** @param {number} bytesPerSecond */
export function rate(bytesPerSecond) {
  return `${bytes(bytesPerSecond)}/s`;
}

/** @param {number} ratio */
export function percent(ratio) {
  return Number.isFinite(ratio) ? `${Math.round(ratio * 1000) / 10}%` : UNKNOWN;
}

/**
 * @param {number} seconds
 * @returns {string}
 */
export function duration(seconds) {
  if (!Number.isFinite(seconds)) return UNKNOWN;
  if (seconds === 0) return "0 s";
  if (seconds < 0) return `-${duration(-seconds)}`;
  if (seconds < 1e-3) return `${brief(seconds * 1e6)} µs`;
  if (seconds < 1) return `${brief(seconds * 1e3)} ms`;
  return seconds < 60 ? `${brief(seconds)} s` : elapsed(seconds);
}

/**
 * A time on a job's clock, in its two largest units.
 * @param {number} seconds
 */
export function elapsed(seconds) {
  if (seconds < 60) return `${Math.round(seconds * 10) / 10} s`;
  const [unit, size, smallUnit, smallSize] =
    seconds < 3600 ? ["min", 60, "s", 1] : seconds < 86400 ? ["h", 3600, "min", 60] : ["d", 86400, "h", 3600];
  const rest = Math.floor((seconds % size) / smallSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${smallUnit}` : ""}`;
}

/** @param {number} seconds Since the Unix epoch. */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  if (Number.isNaN(date.getTime())) return UNKNOWN;
  return date.toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
}
