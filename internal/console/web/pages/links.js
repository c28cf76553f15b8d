// Links and paths, worst first, and the history of the chosen one.

import { get, path, send } from "../lib/api.js";
import { chart, sparkline } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { connectionsOf, loadOverview, outlook, prose, states } from "../lib/network.js";
import { badge, button, card, confirm, empty, facts, field, heading, live, notice, table } from "../lib/ui.js";

/** @import { Point } from "../lib/chart.js" */
/** @import { Connection, Link } from "../lib/network.js" */
/** @typedef {{time: number, lag_seconds: number, round_trip_ms: number, out: number, in: number, cut?: boolean}} Sample */

const spans = { "10m": "10 min", "2h": "2 h", "24h": "24 h" };
const fewRows = 8;
const bytesInMegabit = 125_000;

/** @param {import("../lib/ui.js").Page} page */
export default function links({ root, signal, query, remember }) {
  let everything = false;
  const span = () => Object.keys(spans).find((name) => name === query.get("span")) ?? "10m";

  /** @param {AbortSignal} current */
  async function load(current) {
    const overview = await loadOverview(current);
    const connections = connectionsOf(overview);
    const shown = connections.find((c) => c.id === query.get("show")) ?? connections.at(0);
    /** @type {Sample[]} */
    const samples = shown ? await get(`/longhaul/v1/history?${shown.id}&span=${span()}`, current) : [];
    return { connections, shown, samples, node: overview.node.name };
  }

  /** @param {Record<string, string>} values */
  async function choose(values) {
    remember(values);
    await view.refresh();
    document.getElementById("history")?.scrollIntoView({ block: "nearest" });
  }

  const view = live(signal, load, ({ connections, shown, samples, node }) => {
    if (!shown) {
      return card({}, empty("Nothing is linked yet",
        prose("This cluster has one region. To copy to another cluster, run `longhaul link invite` there and `longhaul link accept` here.")));
    }
    /** @param {Connection} c */
    const name = (c) => [
      h("div", { class: "row" },
        button(c.name, () => choose({ show: c.id }), { class: "name", "aria-current": c === shown && "true", title: "Show its history" }),
        badge(c.state, states[c.state])),
      c.why && h("small", { class: "why" }, c.why)];
    /** @param {string} title @param {string} note @param {Connection[]} rows @param {import("../lib/ui.js").Column<Connection>[]} columns */
    const list = (title, note, rows, columns) => rows.length > 0 && card({
      title, note,
      actions: rows.length > fewRows && button(everything ? `Show the worst ${fewRows}` : `Show all ${rows.length}`, () => {
        everything = !everything;
        view.redraw();
      }, { class: "small" }),
    }, table([{ title: rows[0].link ? "Link" : "Path", cell: name }, ...columns], everything ? rows : rows.slice(0, fewRows), { key: (c) => c.id }));
    return [
      list("To other clusters", "Lag is the age of the oldest entry that the other cluster has not confirmed.", connections.filter((c) => c.link), linkColumns),
      list("Between this cluster's regions", "A message is acknowledged once its copies are made, so trouble here shows as waiting and not as lag.",
        connections.filter((c) => c.path), pathColumns),
      card({
        id: "history", title: shown.name, note: `The highest figures that ${node} has seen in each step, since it started.`,
        actions: Object.entries(spans).map(([value, label]) => button(label, () => choose({ span: value }), { class: "small", "aria-pressed": String(value === span()) })),
      }, details(shown, samples)),
    ];
  });
  root.append(heading("Links", { lead: "The worst come first." }), view);
}

/** @param {number} figure is negative if it is unknown */
const known = (figure) => (figure < 0 ? null : figure);

/** @param {Connection} c */
const trend = (c) => sparkline({ name: "The last two minutes", points: c.trend.map((figure, i) => [i, known(figure)]), tone: c.state === "up" ? "info" : states[c.state] });

/** @param {Connection} c */
const flows = (c) => [`→ ${format.byteRate(c.out)}`, h("small", null, `← ${format.byteRate(c.back)}`)];

/** @type {import("../lib/ui.js").Column<Connection>[]} */
const linkColumns = [
  { title: "Lag", numeric: true, cell: ({ link }) => link && [h("strong", null, format.duration(link.lag_seconds)), h("small", { class: "outlook" }, outlook(link))] },
  { title: "Lag, 2 min", minor: true, cell: trend },
  { title: "To copy", numeric: true, minor: true, cell: ({ link }) => link && [format.bytes(link.lag_bytes), h("small", null, format.plural(link.lag_entries, "entry", "entries"))] },
  { title: "Throughput", numeric: true, minor: true, cell: flows },
  { title: "Round trip", numeric: true, minor: true, cell: (c) => format.millis(c.roundTrip) },
  {
    title: "Actions", numeric: true,
    cell: ({ link }) => link && h("div", { class: "actions folding" },
      button(link.paused ? "Resume" : "Pause", () => (link.paused ? resume(link) : pause(link)), { class: "small" }),
      button(link.limit_bytes_per_second > 0 ? `Limit: ${format.bitRate(link.limit_bytes_per_second)}` : "Limit", () => limit(link), { class: "small" })),
  },
];

/** @param {Connection} c */
function bandwidth(c) {
  const limits = (c.path?.ways ?? []).map((way) => way.bandwidth).filter((figure) => figure > 0);
  return limits.length > 0 ? format.byteRate(Math.min(...limits)) : h("span", { class: "muted" }, c.roundTrip === null ? format.unknown : "no limit seen");
}

/** @type {import("../lib/ui.js").Column<Connection>[]} */
const pathColumns = [
  { title: "Round trip", numeric: true, cell: (c) => h("strong", null, format.millis(c.roundTrip)) },
  { title: "Round trip, 2 min", minor: true, cell: trend },
  { title: "Throughput", numeric: true, cell: flows },
  { title: "Bandwidth", numeric: true, minor: true, cell: bandwidth },
  { title: "Loss", numeric: true, minor: true, cell: (c) => format.percent(c.roundTrip === null ? null : Math.max(...(c.path?.ways ?? []).map((way) => way.loss))) },
];

/** @param {Connection} c @param {Sample[]} samples */
function details(c, samples) {
  /** @param {(sample: Sample) => number} figure @returns {Point[]} */
  const points = (figure) => samples.map((s) => [s.time, known(figure(s))]);
  const cuts = samples.map((s) => Boolean(s.cut));
  const [from, to] = c.ends;
  return [
    h("div", { class: "problem" }, c.why && notice(states[c.state], h("div", null, h("p", null, prose(c.why)), c.advice && h("p", { class: "muted" }, prose(c.advice))))),
    h("div", { class: "columns charts" },
      c.link ? chart([{ name: "Lag", points: points((s) => s.lag_seconds) }], format.duration, 1, cuts)
        : chart([{ name: "Round trip", points: points((s) => s.round_trip_ms) }], format.millis, 1, cuts),
      chart([{ name: `${from} → ${to}`, points: points((s) => s.out) }, { name: `${to} → ${from}`, points: points((s) => s.in), tone: "ok" }], format.byteRate, 1024, cuts)),
    c.link && copied(c.link),
  ];
}

/** @param {Link} link */
function copied(link) {
  /** @param {number} entries @param {number | null} size */
  const amount = (entries, size) => `${format.plural(entries, "entry", "entries")}, ${format.bytes(size)}`;
  return [
    h("div", { class: "columns charts" },
      facts([
        ["Still to copy", `${amount(link.lag_entries, link.lag_bytes)} (${outlook(link)})`],
        ["Sent since the brokers started", `${amount(link.sent_entries, link.sent_bytes)} (${format.bytes(link.wire_bytes)} on the wire)`],
        ["Received", amount(link.received_entries, link.received_bytes)],
        link.disk_full_seconds !== null && ["A disk is full in", link.disk_full_seconds > 365 * 86400 ? "over a year" : format.duration(link.disk_full_seconds)]]),
      facts([
        [link.connected ? "Connected since" : "Not connected since", `${format.time(link.since)} (${format.age(link.since)})`],
        ["Namespaces", link.namespaces?.join(", ") || "none"],
        ["Topics", format.count(link.topics)],
        link.unanswered_brokers !== undefined && ["Missing from the figures", link.unanswered_brokers.join(", ")]])),
    link.stalled && table([
      { title: "Stalled", cell: (s) => (s.topic.includes("://") ? h("a", { href: path`#/topic/${s.topic}` }, s.topic) : s.topic) },
      { title: "Why", cell: (s) => prose(s.reason) },
      { title: "For", numeric: true, cell: (s) => format.age(s.since) },
    ], link.stalled),
  ];
}

/** @param {Link} link */
function pause({ cluster }) {
  confirm({
    title: `Pause the link to ${cluster}?`, verb: "Pause", danger: true, done: `The link to ${cluster} is paused.`,
    body: h("p", null, "Copying stops in both directions. Entries are kept on disk until you resume it, so the disks fill meanwhile."),
    run: () => send("POST", path`/longhaul/v1/links/${cluster}/pause`),
  });
}

/** @param {Link} link */
function resume({ cluster }) {
  confirm({
    title: `Resume the link to ${cluster}?`, verb: "Resume", done: `The link to ${cluster} is resumed.`,
    body: h("p", null, "Copying goes on from where it stopped."),
    run: () => send("POST", path`/longhaul/v1/links/${cluster}/resume`),
  });
}

/** @param {Link} link */
function limit({ cluster, limit_bytes_per_second: now }) {
  confirm({
    title: `Limit what is sent to ${cluster}`, verb: "Set the limit", done: "The limit is changed.",
    body: field("Mbit/s", h("input", { name: "rate", type: "number", min: 0, max: 1e9, step: "any", value: now > 0 && now / bytesInMegabit }),
      "After compression, for all brokers together. Leave it empty for no limit."),
    run: (form) => send("PUT", path`/longhaul/v1/links/${cluster}/limit`, { bytes_per_second: Math.ceil(Number(form.get("rate")) * bytesInMegabit) }),
  });
}
