// A page of topics or partitions. The names come from the metadata at once, and the
// figures follow from the owners, which may be far away.

import { get } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, plural, rate, unknown } from "./format.js";
import { messagesPage, parts, topicPage } from "./names.js";
import { badge, card, live, notice, table } from "./ui.js";

/** @import { Child } from "./dom.js" */
/** @import { Found } from "./paging.js" */
/** @typedef {{node: string, region: string, state: string}} Owner */
/** @typedef {{name: string, partitions: number, source?: string, created: number, owners: Owner[], consume: boolean}} Topic */
/** @typedef {{loaded: number, messages_in_per_second: number, messages_out_per_second: number, stored_bytes: number, backlog_entries: number}} Figures */

/** A broker, with its region and any trouble. @param {Owner} owner */
export const broker = ({ node, region, state }) =>
  h("span", { class: "nowrap" }, node, " ", state === "up" ? h("span", { class: "muted" }, region) : badge(state, state === "down" ? "bad" : "warn"));

/** @param {Owner[]} owners */
export function ownersOf(owners) {
  if (owners.length <= 1) return owners.length ? broker(owners[0]) : h("span", { class: "muted" }, "none yet");
  const down = owners.filter((o) => o.state === "down").length;
  return h("span", { title: owners.map((o) => o.node).join(", ") }, plural(owners.length, "broker"), " ",
    down ? badge(`${down} down`, "bad") : h("span", { class: "muted" }, [...new Set(owners.map((o) => o.region))].join(", ")));
}

/** What kind of topic it is, unless it is a plain one. @param {Topic} topic */
export const kindOf = ({ name, partitions, source }) => [
  partitions > 0 && badge(plural(partitions, "partition"), "info"),
  source && badge("shadow topic"),
  parts(name).domain !== "persistent" && badge("non-persistent", "warn"),
];

/**
 * @param {AbortSignal} signal
 * @param {() => string} address
 * @param {{title?: string, none: () => Child, foot: (found: Found<Topic>) => Child}} around
 */
export function topicList(signal, address, { title, none, foot }) {
  /** @type {{topics: Record<string, Figures>, unanswered_brokers: string[]}} */
  let figures = { topics: {}, unanswered_brokers: [] };
  let asking = new AbortController();

  /** @param {AbortSignal} current */
  async function load(current) {
    /** @type {Found<Topic>} */
    const found = await get(address(), current);
    asking.abort();
    asking = new AbortController();
    const wanted = AbortSignal.any([signal, asking.signal]);
    const query = new URLSearchParams(found.rows.map((t) => ["topic", t.name]));
    // If this fails the figures are dashes. The next load of the list will say why.
    get(`/longhaul/v1/topics/figures?${query}`, wanted).catch(() => ({ topics: {}, unanswered_brokers: [] })).then((answer) => {
      if (wanted.aborted) return;
      figures = answer;
      list.redraw();
    });
    return found;
  }

  /** @param {string} title @param {(f: Figures) => string} show @param {boolean} [minor] */
  const figure = (title, show, minor) => ({
    title, minor, numeric: true,
    cell: (/** @type {Topic} */ t) => (figures.topics[t.name]?.loaded ? show(figures.topics[t.name]) : h("span", { class: "muted" }, unknown)),
  });

  /** @param {Topic} topic */
  function named(topic) {
    const { local, namespace, partition } = parts(topic.name);
    const idle = figures.topics[topic.name]?.loaded === 0 && !topic.owners.some((o) => figures.unanswered_brokers.includes(o.node));
    return [
      h("div", { class: "named" }, h("a", { href: topicPage(topic.name) }, partition ? `Partition ${partition}` : local), !partition && kindOf(topic),
        idle && h("span", { title: "No broker has it loaded, so it has no figures" }, badge("idle"))),
      !partition && h("small", null, namespace),
    ];
  }

  const list = live(signal, load, (found) => [
    card({ title },
      table([
        { title: title ? "Partition" : "Topic", cell: named },
        { title: "Owner", minor: true, cell: (t) => ownersOf(t.owners) },
        figure("In", (f) => rate(f.messages_in_per_second)),
        figure("Out", (f) => rate(f.messages_out_per_second), true),
        figure("Backlog", (f) => count(f.backlog_entries)),
        figure("Stored", (f) => bytes(f.stored_bytes), true),
        { title: "", minor: true, numeric: true, cell: (t) => t.consume && h("a", { class: "button small", href: messagesPage(t.name) }, "Messages") },
      ], found.rows, { none: none(), key: (t) => t.name }),
      foot(found)),
    figures.unanswered_brokers.length > 0 && notice("warn", `The figures leave out ${figures.unanswered_brokers.join(", ")}, which did not answer.`),
  ], 3000);
  return list;
}
