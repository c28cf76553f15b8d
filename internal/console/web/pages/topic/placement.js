// Why a topic is where it is, and pinning it elsewhere.

import { get, send, session } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { ago, byteRate, dollars, millis, percent, plural, unknown } from "../../lib/format.js";
import { parts, topicPage } from "../../lib/names.js";
import { badge, button, card, confirm, field, live, table, toast } from "../../lib/ui.js";

/** @import { Topic } from "../../lib/topiclist.js" */
/** @typedef {{region: string, current: boolean, excluded?: string, node?: string, load: number, latency_ms: number, egress_bytes: number, bill_per_hour: number, ensemble?: string[]}} Candidate */
/**
 * @typedef {object} Explanation
 * @property {string} topic
 * @property {string} goal
 * @property {string} verdict
 * @property {Candidate[] | null} candidates
 * @property {{node?: string, region?: string}} [pin]
 * @property {{time: string, from: string, to: string, why: string}} [last_move]
 * @property {Explanation[]} [partitions]
 * @property {number} [unlisted]
 */

/** @param {string} text */
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

/** @param {string} address @param {string} name */
async function pin(address, name) {
  /** @type {{name: string, region: string, roles: string[]}[]} */
  const nodes = await get("/longhaul/v1/nodes");
  const brokers = nodes.filter((n) => n.roles.includes("broker"));
  /** @param {string} label @param {string} kind @param {string[]} names */
  const group = (label, kind, names) => h("optgroup", { label }, [...new Set(names)].sort().map((n) => h("option", { value: JSON.stringify({ [kind]: n }) }, n)));
  confirm({
    title: `Pin ${name}?`, verb: "Pin", done: `${name} is pinned.`,
    body: [
      h("p", null, "It moves there if it is elsewhere, and its clients reconnect. It leaves only while nothing there can own it."),
      field("Pin to", h("select", { name: "to" }, group("A region", "region", brokers.map((n) => n.region)), group("A broker", "node", brokers.map((n) => n.name)))),
    ],
    run: (form) => send("PUT", address, JSON.parse(String(form.get("to")))),
  });
}

/** @param {string} address @param {string} name */
const unpin = (address, name) => confirm({
  title: `Unpin ${name}?`, verb: "Unpin", done: `${name} is no longer pinned.`,
  body: h("p", null, "The scheduler may then move it to wherever serves its namespace's goal best."),
  run: () => send("DELETE", address),
});

/** @param {Candidate[]} candidates */
function regions(candidates) {
  /** @param {string} title @param {(c: Candidate) => string} show @param {boolean} [minor] */
  const figure = (title, show, minor) => ({ title, minor, numeric: true, cell: (/** @type {Candidate} */ c) => (c.excluded ? unknown : show(c)) });
  return table([
    {
      title: "If owned in",
      cell: (c) => [
        h("div", { class: "named" }, h("strong", null, c.region), c.current && badge("now", "info"), c.excluded && badge("ruled out")),
        h("small", null, c.excluded ?? c.node),
      ],
    },
    { title: "Copies in", minor: true, cell: (c) => [...new Set(c.ensemble)].join(", ") || unknown },
    figure("Latency", (c) => millis(c.latency_ms)),
    figure("Between regions", (c) => byteRate(c.egress_bytes), true),
    figure("Bill an hour", (c) => dollars(c.bill_per_hour)),
    figure("Broker's load", (c) => percent(c.load), true),
  ], candidates, { key: (c) => c.region });
}

/** Partitions with the same verdict share a row. @param {Explanation[]} each */
const partitions = (each) => table([
  { title: "Verdict", cell: sentence },
  {
    title: "Partitions",
    cell: (verdict) => h("div", { class: "named" }, each.map((e) => e.verdict === verdict && h("a", { href: topicPage(e.topic) }, parts(e.topic).partition))),
  },
], [...new Set(each.map((e) => e.verdict))]);

/** @param {Topic} topic @param {AbortSignal} signal */
export function placement(topic, signal) {
  const { path, local } = parts(topic.name);
  const address = "/longhaul/v1/map/topics" + path;
  return live(signal, (s) => get(address + "/explain", s), (/** @type {Explanation} */ e) => {
    const pinned = e.pin?.node ?? e.pin?.region;
    const may = session.superuser && !topic.source;
    return card({
      title: "Why it is there", id: "placement",
      note: e.unlisted ? `The first partitions; ${plural(e.unlisted, "other")} are on their own pages.` : !e.partitions && "The best region comes first.",
      actions: [
        badge(`goal: ${e.goal || "balanced"}`), pinned && badge(`pinned to ${pinned}`, "warn"),
        may && button("Pin…", () => pin(address + "/pin", local).catch((error) => toast(error.message, "bad")), { class: "small" }),
        may && pinned && button("Unpin…", () => unpin(address + "/pin", local), { class: "small" }),
      ],
    },
    e.verdict && h("p", { class: "reasoning" }, sentence(e.verdict)),
    e.last_move && h("p", { class: "muted" }, sentence(`${ago(e.last_move.time)} it moved from ${e.last_move.from} to ${e.last_move.to}: ${e.last_move.why}`)),
    e.partitions ? partitions(e.partitions) : !!e.candidates?.length && regions(e.candidates));
  }, 5000);
}
