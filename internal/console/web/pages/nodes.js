// The cluster's nodes by region, with their load, and draining.

import { get, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { prose } from "../lib/network.js";
import { badge, button, card, confirm, heading, live, meter, notice, table } from "../lib/ui.js";

/**
 * @typedef {object} Member
 * @property {string} name
 * @property {string} region
 * @property {string} zone
 * @property {string[]} roles
 * @property {string} etcd
 * @property {string} version
 * @property {"up" | "doubtful" | "down"} state
 * @property {boolean} draining
 * @property {boolean} full
 * @property {boolean} failed
 * @property {number} starved
 * @property {number} cpu
 * @property {number} memory
 * @property {number} traffic
 * @property {number} topics
 * @property {number} disk_used
 * @property {number} disk_free
 */
/** @typedef {{kind: "node" | "region", name: string}} Group */
/** @typedef {Group & {done: boolean, topics: number, segments: number, obstacles: string[] | null}} Drain */

/** @param {Group} group */
const drainPath = ({ kind, name }) => path`/longhaul/v1/${kind}s/${name}/drain`;

/** @param {AbortSignal} signal */
async function load(signal) {
  /** @type {Member[]} */
  const members = await get("/longhaul/v1/nodes", signal);
  const regions = [...new Set(members.map((n) => n.region))].sort();
  return Promise.all(regions.map(async (name) => {
    const nodes = members.filter((n) => n.region === name);
    const draining = nodes.filter((n) => n.draining);
    /** @type {Group[]} */
    const groups = nodes.length > 1 && draining.length === nodes.length ? [{ kind: "region", name }] : draining.map((n) => ({ kind: "node", name: n.name }));
    /** @type {Drain[]} */
    const drains = await Promise.all(groups.map(async (group) => ({ ...group, ...(await get(drainPath(group), signal)) })));
    return { name, nodes, drains };
  }));
}

/** @param {import("../lib/ui.js").Page} page */
export default function nodes({ root, signal }) {
  root.append(heading("Nodes", { lead: "Drain a node or a region before you take it away." }), live(signal, load, (regions) =>
    regions.map(({ name, nodes, drains }) => h("div", { class: "nodes", "data-key": name }, card({
      title: [name, h("span", { class: "muted count" }, format.plural(nodes.length, "node"))],
      actions: regions.length > 1 && nodes.length > 1 && drainButton({ kind: "region", name }, nodes.every((n) => n.draining)),
    }, h("div", { class: "problem stack" }, drains.map(progress)), table(columns, nodes, { key: (n) => n.name }))))));
}

/** @param {Drain} drain */
function progress({ kind, name, done, topics, segments, obstacles }) {
  if (done) return notice("ok", h("p", null, prose(`${name} is drained. \`longhaul ${kind} remove ${name}\` takes it out of the cluster.`)));
  return notice("info", h("div", null,
    h("p", null, `${name} is draining, and still has ${format.plural(topics, "topic")} and ${format.plural(segments, "segment")}.`),
    obstacles?.map((obstacle) => h("p", { class: "muted" }, prose(obstacle)))));
}

/** What a node that is down last said of itself is not shown. @param {(n: Member) => import("../lib/dom.js").Child} cell */
const whileUp = (cell) => (/** @type {Member} */ n) => (n.state === "down" ? format.unknown : cell(n));

/** @type {import("../lib/ui.js").Column<Member>[]} */
const columns = [
  {
    title: "Node",
    cell: (n) => [
      h("div", { class: "row" }, h("strong", null, n.name),
        badge(n.state, n.state === "up" ? "ok" : n.state === "down" ? "bad" : "warn"),
        n.draining && badge("draining", "info"), n.failed && badge("disk failed", "bad"), n.full && badge("disk full", "bad"),
        n.starved > 0 && n.state !== "down" && badge("short of CPU", "warn")),
      h("small", null, [n.roles.map((role) => (role === "meta" && n.etcd ? `meta (${n.etcd})` : role)).join(", "), n.zone, n.version].filter(Boolean).join(" · "))],
  },
  { title: "CPU", cell: whileUp((n) => meter(n.cpu, format.percent(n.cpu))) },
  { title: "Memory", minor: true, cell: whileUp((n) => meter(n.memory, format.percent(n.memory))) },
  {
    title: "Disk", minor: true,
    cell: whileUp((n) => (n.roles.includes("store")
      ? [meter(n.disk_used / (n.disk_used + n.disk_free || 1), format.bytes(n.disk_used)), h("small", null, `${format.bytes(n.disk_free)} free`)] : format.unknown)),
  },
  { title: "Topics", numeric: true, minor: true, cell: whileUp((n) => format.count(n.topics)) },
  { title: "Traffic", numeric: true, minor: true, cell: whileUp((n) => format.byteRate(n.traffic)) },
  { title: "Actions", numeric: true, cell: (n) => drainButton({ kind: "node", name: n.name }, n.draining) },
];

/** @param {Group} group @param {boolean} draining */
function drainButton(group, draining) {
  const what = `${group.kind} ${group.name}`;
  const ask = () => confirm(draining ? {
    title: `Stop draining ${what}?`, verb: "Stop draining", done: `${group.name} takes work again.`,
    body: h("p", null, "It takes topics and copies again."),
    run: () => send("DELETE", drainPath(group)),
  } : {
    title: `Drain ${what}?`, verb: "Drain", danger: true, done: `${group.name} is draining.`,
    body: h("p", null, "Its topics move to other brokers and its copies to other stores, while clients go on. You can stop the drain at any time."),
    run: () => send("PUT", drainPath(group)),
  });
  return button(draining ? "Stop draining" : group.kind === "region" ? "Drain the region" : "Drain", ask, { class: "small" });
}
