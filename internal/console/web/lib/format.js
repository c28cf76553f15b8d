// Figures as people read them. An unknown value is a dash.

/** @typedef {number | null | undefined} Figure */

export const unknown = "–";

/** @param {(n: number) => string} format @returns {(n: Figure) => string} */
const known = (format) => (n) => (n === null || n === undefined || !Number.isFinite(n) ? unknown : format(n));

/** @param {number} n */
const short = (n) => String(Number(n.toFixed(Math.abs(n) < 10 ? 1 : 0)));

/** @param {number} step @param {string[]} units */
const scaled = (step, units) =>
  known((n) => {
    let unit = 0;
    for (; Math.abs(n) >= 999.5 && unit < units.length - 1; unit++) n /= step;
    return `${short(n)} ${units[unit]}`;
  });

/** 1,234,567 */
export const count = known((n) => Math.round(n).toLocaleString("en-US"));
/** 1.5 MiB */
export const bytes = scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
/** Bytes a second, as 1.5 MiB/s. */
export const byteRate = known((n) => `${bytes(n)}/s`);
const bits = scaled(1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]);
/** Bytes a second, as networks are sold: 20 Mbit/s. */
export const bitRate = known((n) => bits(n * 8));
/** Events a second, as 1,200/s. */
export const rate = known((n) => `${n < 10 ? short(n) : count(n)}/s`);
/** A share from 0 to 1, as 42%. */
export const percent = known((n) => `${Math.round(n * 100)}%`);
export const dollars = known((n) => `$${n !== 0 && Math.abs(n) < 0.1 ? Number(n.toPrecision(2)).toFixed(4) : n.toFixed(2)}`);

/** Seconds, as 40 ms, 3.5 s or 2 h 5 min. */
export const duration = known((seconds) => {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${short(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${short(seconds)} s`;
  const whole = Math.round(seconds);
  const [large, unit, small, subunit] = whole < 3600 ? [60, "min", 1, "s"] : whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)} ${unit}${rest ? ` ${rest} ${subunit}` : ""}`;
});

/** Milliseconds, as a duration. */
export const millis = known((n) => (n === 0 ? "0 ms" : n < 0.1 ? "<0.1 ms" : duration(n / 1000)));

/** @param {number} n @param {string} one @param {string} [many] */
export const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;

/** @typedef {string | number | Date} Moment RFC 3339, or Unix milliseconds */

/** How long it is since then. @param {Moment} moment */
export const age = (moment) => duration(Math.max(1, Math.round((Date.now() - new Date(moment).getTime()) / 1000)));

/** @param {Moment} moment */
export const ago = (moment) => `${age(moment)} ago`;

/** Local time, as 14:05:09. @param {Moment} moment */
export const clock = (moment) => new Date(moment).toLocaleTimeString("sv");

/** Local time, as 2027-01-02 14:05:09. @param {Moment} moment */
export const time = (moment) => new Date(moment).toLocaleString("sv");
