// The map of regions and linked clusters, and the matrix of round trips. Places are
// HTML at percentages of the box and only lines are SVG, so text keeps its size.

import { h, svg } from "./dom.js";
import * as format from "./format.js";
import { addressOf, stateOfRegion, states } from "./network.js";

/** @import { Connection, Overview } from "./network.js" */
/** @typedef {{id: string, name: string, tone: string, lines: string[], linked: boolean}} Place */
/** @typedef {{x: number, y: number}} Spot in percent */

const middle = { x: 50, y: 50 };
const mostDetailed = 6; // Beyond this many places, each is only a name.
const mostInFan = 8; // Beyond this many links, they stand around their cluster and not beside it.
const mostLabels = 8; // Beyond this many lines, only some have a label.

/** A region and a cluster may have one name. @param {string} cluster */
const linkedId = (cluster) => `/${cluster}`;

/** @param {Overview} overview @param {Connection[]} connections @returns {Place[]} */
function placesOf({ cluster, regions, links }, connections) {
  const own = regions.map((r) => {
    const { text, tone } = stateOfRegion(r);
    const holds = `${format.plural(r.topics, "topic")} · ${format.bytes(r.disk_used)}`;
    const nodes = format.plural(r.nodes, "node");
    const alone = regions.length === 1 && links.length > 0;
    const behind = r.shadows.lag_entries > 0 && `shadows ${format.count(r.shadows.lag_entries)} behind`;
    const note = tone !== "ok" ? text : alone ? `this cluster, ${nodes}` : behind || nodes;
    return { id: r.name, name: alone ? cluster : r.name, tone, linked: false, lines: tone === "bad" ? [nodes, "does not answer"] : [holds, note] };
  });
  return own.concat(links.map((link) => ({
    id: linkedId(link.cluster), name: link.cluster, linked: true, tone: states[connections.find((c) => c.link === link)?.state ?? "unknown"],
    lines: ["linked cluster", link.slow && link.lag_entries > 0 ? `${format.count(link.lag_entries)} waiting` : `${format.bytes(link.sent_bytes)} sent`],
  })));
}

/** Where few places stand, by their number, as x and y. Each line has room for a label, even on a telephone. */
const shapes = [
  [],
  [[50, 50]],
  [[0, 50], [100, 50]],
  [[50, 0], [100, 100], [0, 100]],
  [[0, 0], [100, 0], [100, 100], [0, 100]],
  [[50, 0], [100, 42], [100, 100], [0, 100], [0, 42]],
  [[50, 0], [100, 31], [100, 69], [50, 100], [0, 69], [0, 31]],
];

/** Spots around the box. Many are set in two arcs, each name on a line of its own. @param {number} n @returns {Spot[]} */
function ring(n) {
  return shapes[n]?.map(([x, y]) => ({ x, y })) ?? Array.from({ length: n }, (_, i) => {
    const rows = Math.ceil(n / 2);
    const right = i < rows;
    const height = right ? i / (rows - 1) : (n - 1 - i + (n % 2) / 2) / (rows - 1);
    const reach = 50 - 24 * (2 * height - 1) ** 2;
    return { x: 50 + (right ? reach : -reach), y: 100 * height };
  });
}

/** A cluster of one region is the middle of its links. @param {Overview} overview @returns {Spot[]} */
function spotsOf({ regions, links }) {
  if (regions.length > 1 || links.length < 2) return ring(regions.length + links.length);
  if (links.length > mostInFan) return [middle, ...ring(links.length)];
  return [{ x: 0, y: 50 }, ...links.map((_, i) => ({ x: 100, y: (100 * i) / (links.length - 1) }))];
}

/** @param {Spot} a @param {Spot} b @param {number} share of the way from a to b */
const towards = (a, b, share) => ({ x: a.x + share * (b.x - a.x), y: a.y + share * (b.y - a.y) });

/** @param {Spot} spot */
const at = ({ x, y }) => ({ left: `${x}%`, top: `${y}%` });

/** @param {Connection} c */
function figures(c) {
  const lag = c.link && `lag ${format.duration(c.link.lag_seconds)}`;
  const flow = c.state !== "cut" && c.state !== "unknown" && format.byteRate(c.out + c.back);
  const trip = c.roundTrip !== null && format.millis(c.roundTrip);
  return { first: [c.state !== "up" && c.state, trip].filter(Boolean).join(" · ") || c.state, rest: [flow, lag].filter(Boolean) };
}

/**
 * @param {Overview} overview
 * @param {Connection[]} connections
 * @param {string} chosen the place whose lines stand out, or ""
 * @param {(id: string) => void} choose
 */
export function networkMap(overview, connections, chosen, choose) {
  const places = placesOf(overview, connections);
  const spots = new Map(spotsOf(overview).map((spot, i) => [places[i].id, spot]));
  const home = spots.has(overview.node.region) ? overview.node.region : places[0]?.id;
  const fan = overview.regions.length === 1 && overview.links.length <= mostInFan;
  const detailed = places.length <= (fan ? mostDetailed - 1 : mostDetailed);
  const troubled = connections.filter((c) => c.state !== "up").length;
  const focus = spots.has(chosen) ? chosen : "";
  // Among many, the figures of one place's lines are written at their far ends.
  const origin = focus || (overview.regions.length === 1 ? home : "");
  /** @type {Map<string, string>} */
  const captions = new Map();

  // The worst are drawn last, and so on top.
  const lines = connections.toReversed().flatMap((c) => {
    const ends = c.link ? [home, linkedId(c.link.cluster)] : c.ends;
    const [a, b] = ends.map((id) => spots.get(id));
    if (!a || !b) return [];
    const dimmed = focus !== "" && !ends.includes(focus);
    const captioned = !detailed && ends.includes(origin);
    const { first, rest } = figures(c);
    if (captioned) captions.set(ends[ends[0] === origin ? 1 : 0], [first, rest.at(-1)].filter(Boolean).join(" · "));
    const labelled = !dimmed && !captioned && (focus !== "" || connections.length <= mostLabels || (c.state !== "up" && troubled <= mostLabels));
    // A line between neighbours bends inwards, or it would pass behind others.
    const bend = detailed || overview.regions.length === 1 ? 0 : 0.6;
    const control = towards(towards(a, b, 0.5), middle, bend);
    // A label keeps clear of the middle of a square, where two lines cross.
    const share = places.length === 4 && !fan && a.x !== b.x && a.y !== b.y ? (a.x < b.x ? 0.3 : 0.7) : 0.5;
    const label = labelled && towards(towards(a, control, share), towards(control, b, share), share);
    return [{ c, d: `M${a.x} ${a.y}Q${control.x} ${control.y} ${b.x} ${b.y}`, dimmed, label, bare: !labelled && !captioned }];
  });

  const height = places.length <= 2 ? 150 : Math.max(places.length > 4 ? 540 : 370, places.length * 29);
  return h("div", { class: `map ${detailed ? "detailed" : "crowded"}`, style: { height: `${height}px` } }, h("div", null,
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, lines.map(({ c, d, dimmed, bare }) => {
      const moving = !bare && (c.state === "up" || c.state === "slow") && c.out + c.back > 0;
      return svg("g", { class: `${states[c.state]} ${c.state}${dimmed ? " dimmed" : ""}${bare ? " bare" : ""}` },
        svg("path", { class: "wire", d }),
        moving && svg("path", { class: c.out < c.back ? "flow back" : "flow", d }));
    })),
    h("div", null, places.map((p) => h("button", {
      type: "button", class: `place ${p.tone}${p.linked ? " linked" : ""}`, style: at(spots.get(p.id) ?? middle), "data-key": p.id,
      "aria-pressed": String(p.id === focus), title: [p.name, ...p.lines].join("\n"), onclick: () => choose(p.id === focus ? "" : p.id),
    }, h("strong", null, p.name), (detailed ? p.lines : [captions.get(p.id)]).map((line) => line && h("small", null, line))))),
    h("div", null, lines.map(({ c, label }) => {
      const { first, rest } = figures(c);
      return label && h("a", { class: `label ${states[c.state]} ${c.state}`, style: at(label), href: addressOf(c), title: [c.name, ...rest, c.why].join("\n").trim(), "data-key": c.id },
        h("strong", null, first), detailed && rest.map((figure) => h("small", null, figure)));
    }))));
}

export function mapLegend() {
  return h("div", { class: "legend" }, /** @type {const} */ (["up", "slow", "cut"]).map((state) =>
    h("span", null, svg("svg", { "aria-hidden": "true" },
      svg("g", { class: `${states[state]} ${state}` }, svg("line", { class: "wire", x1: 2, x2: 26, y1: 6, y2: 6 }))), state)));
}

/** Rows are where a round trip is measured from. The longer it is, the deeper its colour. @param {Overview} overview @param {Connection[]} connections */
export function latencyMatrix({ regions }, connections) {
  const between = new Map(connections.flatMap((c) => (c.path ? [[c.ends.join("/"), c], [c.ends.toReversed().join("/"), c]] : [])));
  const longest = Math.max(1, ...connections.map((c) => (c.path && c.roundTrip) || 0));

  /** @param {string} from @param {string} to */
  function cell(from, to) {
    const c = between.get(`${from}/${to}`);
    if (!c?.path) return h("td", { class: "self" });
    const trip = c.path.ways[c.ends.indexOf(from)].round_trip_ms ?? c.roundTrip;
    return h("td", { class: `${states[c.state]} ${c.state}`, style: { "--depth": `${Math.round(6 + (34 * (trip ?? 0)) / longest)}%` } },
      h("a", { href: addressOf(c), tabindex: -1, title: `${from} to ${to}\n${c.why}`.trim() },
        c.state === "cut" ? "cut" : trip !== null && trip < 10 ? trip.toFixed(1) : format.count(trip)));
  }

  return h("div", { class: regions.length > 5 ? "matrix crowded" : "matrix" }, h("table", null,
    h("thead", null, h("tr", null, h("td"), regions.map((r) => h("th", { scope: "col" }, h("span", null, r.name))))),
    h("tbody", null, regions.map((from) => h("tr", null, h("th", { scope: "row" }, from.name), regions.map((to) => cell(from.name, to.name)))))));
}
