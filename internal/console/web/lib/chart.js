// Charts of values over time. They stretch to their box, so only the lines are SVG.

import { h, patch, svg } from "./dom.js";
import { byteRate, clock } from "./format.js";

/** @import { Tone } from "./ui.js" */
/** @typedef {[number, number | null]} Point Unix milliseconds and a value; null leaves a gap */
/** @typedef {{name: string, points: Point[], tone?: Tone}} Series */

/** The least round number that is no less than n. @param {number} n @param {number} kilo 1000 or 1024 */
function roundUp(n, kilo) {
  const unit = kilo ** Math.floor(Math.log(n) / Math.log(kilo));
  const power = unit * 10 ** Math.floor(Math.log10(n / unit));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= n) ?? 10);
}

/** @param {Series[]} series @param {number} least @param {number} [kilo] */
function extent(series, least, kilo = 1000) {
  const points = series.flatMap((s) => s.points);
  const times = points.map(([at]) => at);
  return { from: Math.min(...times), to: Math.max(...times), top: roundUp(Math.max(least, ...points.map(([, value]) => value ?? 0)), kilo) };
}

/** @param {Series[]} series @param {{from: number, to: number, top: number}} box @param {SVGElement} [behind] */
function lines(series, { from, to, top }, behind) {
  return svg("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" }, behind, series.map(({ points, tone }) => {
    /** @type {string[][]} */
    const runs = [[]];
    for (const [at, value] of points) {
      if (value === null) runs.push([]);
      else runs[runs.length - 1].push(`${(((at - from) / (to - from || 1)) * 1000).toFixed(1)} ${(100 - (value / top) * 100).toFixed(1)}`);
    }
    const drawn = runs.filter((run) => run.length > 0);
    return svg("g", { class: tone ?? "info" },
      svg("path", { class: "area", d: drawn.map((run) => `M${run[0].split(" ")[0]} 100L${run.join("L")}V100Z`).join("") }),
      svg("path", { class: "line", d: drawn.map((run) => `M${run.join("L")}h0`).join("") }));
  }));
}

/** A small chart without axes. @param {Series} series @param {number} [least] the lowest top of the scale */
export function sparkline(series, least = 1) {
  return h("span", { class: "sparkline", role: "img", "aria-label": series.name }, lines([series], extent([series], least)));
}

/**
 * A chart with axes, which shows the values under the pointer.
 * @param {Series[]} series
 * @param {(value: number | null) => string} format
 * @param {number} [least] the lowest top of the scale
 * @param {boolean[]} [cuts] says for each point of the first series whether to shade it
 */
export function chart(series, format, least = 1, cuts = []) {
  if (series.every((s) => s.points.length < 2)) return h("div", { class: "chart waiting muted" }, "Collecting the first samples…");
  const box = extent(series, least, format === byteRate ? 1024 : 1000);

  const x = (/** @type {number} */ i) => ((series[0].points[Math.max(0, i)][0] - box.from) / (box.to - box.from)) * 1000;
  const shade = svg("path", { class: "shade", d: cuts.map((cut, i) => (cut ? `M${x(i - 1)} 0H${x(i)}V100H${x(i - 1)}Z` : "")).join("") });

  /** @param {number} at */
  const legend = (at) => [series.map(({ name, points, tone }) => {
    const nearest = points.reduce((a, b) => (Math.abs(b[0] - at) < Math.abs(a[0] - at) ? b : a), [0, null]);
    return h("span", { class: `key ${tone ?? "info"}` }, `${name} `, h("strong", null, format(nearest[1])));
  }), cuts.includes(true) && h("span", { class: "key shaded" }, "cut"), h("span", { class: "muted" }, clock(at))];

  /** @param {PointerEvent & {currentTarget: HTMLElement}} event */
  function point({ currentTarget: plot, clientX, type }) {
    const { left, width } = plot.getBoundingClientRect();
    const share = type === "pointerleave" ? 1 : (clientX - left) / width;
    plot.style.setProperty("--pointer", `${share * 100}%`);
    const caption = plot.parentElement?.querySelector("figcaption");
    if (caption) patch(caption, legend(box.from + share * (box.to - box.from)));
  }

  return h("figure", { class: "chart" },
    h("figcaption", null, legend(box.to)),
    h("div", { class: "y" }, [box.top, box.top / 2, 0].map((value) => h("span", null, format(value)))),
    h("div", { class: "plot", onpointermove: point, onpointerleave: point }, lines(series, box, shade)),
    h("div", { class: "x" }, [box.from, (box.from + box.to) / 2, box.to].map((at) => h("span", null, clock(at)))));
}
