// What is wrong, the map, and what each region holds.

import { session } from "../lib/api.js";
import { demoPanel } from "../lib/demo.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { latencyMatrix, mapLegend, networkMap } from "../lib/map.js";
import { addressOf, connectionsOf, loadOverview, prose, stateOfRegion, states } from "../lib/network.js";
import { badge, card, heading, live, stats, table } from "../lib/ui.js";

/** @import { Condition, Connection, Overview } from "../lib/network.js" */

const mostShown = 3; // Further conditions are folded away, so that the map stays in view.

/** @param {import("../lib/ui.js").Page} page */
export default function overview({ root, signal }) {
  let chosen = "";
  const view = live(signal, loadOverview, (o) => {
    const connections = connectionsOf(o);
    const matrix = o.regions.length > 1 && card({ title: "Round trips", note: "Milliseconds, from each row's region." }, latencyMatrix(o, connections));
    return [
      verdict(o, connections),
      totals(o, connections),
      card({ title: "Map", note: mapNote(o, connections), actions: connections.length > 0 && mapLegend() },
        networkMap(o, connections, chosen, (id) => {
          chosen = id;
          view.redraw();
        })),
      h("div", { class: o.regions.length > 5 ? "stack" : "columns" }, matrix, holdings(o)),
    ];
  });
  root.append(heading("Overview"), session.demo ? h("div", { class: "with-demo" }, view, demoPanel(signal)) : view);
}

/** @param {Overview} o @param {Connection[]} connections */
function mapNote(o, connections) {
  if (connections.length === 0) return prose("One region, and no links. `longhaul node --join` adds a region, and `longhaul link invite` a linked cluster.");
  return `As ${o.node.name} sees it.${connections.length > 8 ? " Choose a place for its figures." : ""}`;
}

/** @param {Condition} c */
function condition(c) {
  return h("li", { class: "condition", "data-key": `${c.code} ${c.subject}` },
    h("div", { class: "row" },
      badge(c.severity, c.severity === "critical" ? "bad" : c.severity === "warning" ? "warn" : "plain"), h("strong", null, c.subject), h("span", { class: "muted mono" }, c.code, c.effects && ` → ${c.effects.join(", ")}`),
      h("time", { class: "muted", datetime: c.since, title: format.time(c.since) }, `since ${format.clock(c.since)} (${format.age(c.since)})`)),
    h("p", null, prose(c.problem)),
    c.advice && h("p", { class: "muted" }, h("strong", null, "What to do: "), prose(c.advice)));
}

/** A connection can be slow before that is a condition. @param {Overview} o @param {Connection[]} connections */
function verdict(o, connections) {
  const conditions = o.conditions.filter((c) => c.severity !== "notice");
  const notices = o.conditions.filter((c) => c.severity === "notice");
  const unwell = connections.filter((c) => c.state !== "up");
  const grave = conditions.some((c) => c.severity === "critical") || unwell.some((c) => states[c.state] === "bad");
  const tone = grave ? "bad" : conditions.length + unwell.length > 0 ? "warn" : "ok";
  const title = conditions.length > 0 ? `${format.plural(conditions.length, "thing needs", "things need")} attention`
    : unwell.length > 0 ? `${unwell[0].name} is ${unwell[0].state}` : "All is well";
  return h("section", { class: `verdict ${tone}`, id: "verdict" },
    h("h2", { class: `key ${tone}`, "aria-live": "polite" }, title),
    conditions.length === 0 && unwell.length > 0 && h("p", null,
      unwell[0].why && [prose(unwell[0].why), ". "], prose(unwell[0].advice), " ",
      h("a", { href: addressOf(unwell[0]) }, unwell.length > 1 ? `See all ${unwell.length}` : "See its history")),
    conditions.length > 0 && h("ul", null, conditions.slice(0, mostShown).map(condition)),
    conditions.length > mostShown && h("details", null,
      h("summary", null, `${conditions.length - mostShown} more`), h("ul", null, conditions.slice(mostShown).map(condition))),
    notices.length > 0 && h("details", { "data-key": "notices" },
      h("summary", { class: "muted" }, format.plural(notices.length, "notice")), h("ul", null, notices.map(condition))));
}

/** @template T @param {T[]} items @param {(item: T) => number} figure */
const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);

/** @param {Overview} o @param {Connection[]} connections */
function totals({ regions, links }, connections) {
  const nodes = sum(regions, (r) => r.nodes);
  const down = sum(regions, (r) => r.down.length);
  const lagKnown = links.every((l) => l.lag_seconds !== null);
  const lag = Math.max(0, ...links.map((l) => l.lag_seconds ?? 0));
  return stats([
    { label: "Nodes up", value: `${nodes - down} of ${nodes}`, note: `in ${format.plural(regions.length, "region")}`, tone: down > 0 ? "bad" : undefined },
    { label: "Stored", value: format.bytes(sum(regions, (r) => r.disk_used)), note: `${format.plural(sum(regions, (r) => r.topics), "topic")} in use` },
    { label: "Client traffic", value: format.byteRate(sum(regions, (r) => r.traffic)), note: "published and delivered" },
    links.length === 0 ? { label: "Between regions", value: format.byteRate(sum(connections, (c) => c.out + c.back)), note: "copies and probes" } : {
      label: "Worst link lag", value: format.duration(lagKnown || lag > 0 ? lag : null), tone: links.some((l) => l.slow) ? "warn" : undefined,
      note: `${format.plural(sum(links, (l) => l.lag_entries), "entry", "entries")} to copy`,
    },
  ]);
}

/** @param {Overview} o */
function holdings({ regions }) {
  /** @param {import("../lib/network.js").Region} r @param {string} figure */
  const whileUp = (r, figure) => (r.down.length === r.nodes ? format.unknown : figure);
  return card({ title: "Where the data is", note: ["For one topic, look it up under ", h("a", { href: "#/topics" }, "Topics"), "."] }, table([
    { title: "Region", cell: (r) => h("span", { class: `key nowrap ${stateOfRegion(r).tone}`, title: stateOfRegion(r).text }, r.name) },
    { title: "Topics", numeric: true, cell: (r) => whileUp(r, format.count(r.topics)) },
    { title: "Shadows", numeric: true, minor: true, cell: (r) => whileUp(r, format.count(r.shadows.count)) },
    { title: "Stored", numeric: true, cell: (r) => whileUp(r, format.bytes(r.disk_used)) },
    { title: "Free", numeric: true, cell: (r) => whileUp(r, format.bytes(r.disk_free)) },
  ], regions, { key: (r) => r.name }));
}
