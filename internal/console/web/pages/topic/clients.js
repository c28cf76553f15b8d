// A topic's subscriptions and producers.

import { send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { age, byteRate, count, plural, rate, time, unknown } from "../../lib/format.js";
import { parts } from "../../lib/names.js";
import { badge, button, card, confirm, empty, table } from "../../lib/ui.js";

/** @import { Topic } from "../../lib/topiclist.js" */
/** @typedef {{address: string, region?: string, connectedSince: string, clientVersion: string}} Connection */
/**
 * @typedef {object} Subscription
 * @property {string} type
 * @property {boolean} isDurable
 * @property {boolean} isReplicated
 * @property {boolean} blockedSubscriptionOnUnackedMsgs
 * @property {number} msgBacklog
 * @property {number} msgDelayed
 * @property {number} msgRateOut
 * @property {number} unackedMessages
 * @property {string} [home]
 * @property {(Connection & {consumerName: string})[]} consumers
 */
/**
 * @typedef {object} Stats
 * @property {number} msgRateIn
 * @property {number} msgRateOut
 * @property {number} msgThroughputIn
 * @property {number} msgThroughputOut
 * @property {number} storageSize
 * @property {number} numberOfEntries
 * @property {number} oldestBacklogMessageAgeSeconds
 * @property {Record<string, Subscription>} subscriptions
 * @property {(Connection & {producerName: string, msgRateIn: number, msgThroughputIn: number, relay?: string})[]} publishers
 */

const mostRows = 100;

/** @param {number} total @param {string} which */
const onlySome = (total, which) => total > mostRows && `The ${mostRows} ${which}, of ${count(total)}.`;

/** @param {string} topic @param {string} name @param {Subscription} sub */
function reset(topic, name, sub) {
  // Pulsar's API has a subscription's name encoded twice.
  const address = `/admin/v2${parts(topic).path}/subscription/${encodeURIComponent(encodeURIComponent(name).replaceAll(".", "%2E"))}`;
  /** @param {string} value @param {string} label @param {string} effect */
  const choice = (value, label, effect) =>
    h("label", { class: "choice" }, h("input", { type: "radio", name: "to", value, required: true }), h("span", null, h("strong", null, label), h("small", null, effect)));
  const timed = choice("time", "A time", "It goes on from the first message published at or after it, in your time zone.");
  const at = h("input", {
    type: "datetime-local", name: "time", step: 1, value: time(Date.now() - 3600_000).replace(" ", "T"), "aria-label": "Time",
    oninput: () => timed.click(),
  });
  confirm({
    title: `Reset ${name}?`, verb: "Reset", danger: true, done: `${name} was reset.`,
    body: [
      h("p", null, `This moves the subscription in ${parts(topic).local}, and its consumers may reconnect. It cannot be undone.`),
      choice("earliest", "The earliest message", "All that the topic still has is delivered again."),
      choice("latest", "The latest message", `Its backlog, now ${plural(sub.msgBacklog, "entry", "entries")}, is skipped.`),
      timed, at,
    ],
    async run(form) {
      const millis = { earliest: 0, latest: "9223372036854775807", time: new Date(at.value).getTime() }[String(form.get("to"))];
      if (Number.isNaN(millis)) throw new Error("Give a whole date and time.");
      await send("POST", `${address}/resetcursor/${millis}`);
    },
  });
}

/** @param {Subscription} sub */
function consumers(sub) {
  if (sub.consumers.length === 0) return badge("none", sub.msgBacklog > 0 ? "warn" : "plain");
  const regions = [...new Set(sub.consumers.map((c) => c.region))].filter(Boolean);
  const title = sub.consumers.slice(0, 20).map((c) => `${c.consumerName} at ${c.address}`).join("\n");
  return h("span", { title }, count(sub.consumers.length), " ", h("span", { class: "muted" }, regions.join(", ")));
}

/** @param {Topic} topic @param {Stats} stats */
export function subscriptions(topic, stats) {
  const all = Object.entries(stats.subscriptions);
  // Rows keep their places unless some must be left out.
  const rows = all.length > mostRows ? all.sort((a, b) => b[1].msgBacklog - a[1].msgBacklog).slice(0, mostRows) : all;
  return card({ title: "Subscriptions", id: "subscriptions", note: onlySome(all.length, "with the largest backlogs") }, table([
    {
      title: "Name",
      cell: ([name, s]) => h("div", { class: "named" }, h("strong", null, name), !s.isDurable && badge("reader"), s.isReplicated && badge("replicated", "info"),
        s.blockedSubscriptionOnUnackedMsgs && badge("blocked: too many unacknowledged", "bad")),
    },
    { title: "Type", minor: true, cell: ([, s]) => (s.consumers.length ? s.type : h("span", { class: "muted" }, unknown)) },
    { title: "Consumers", cell: ([, s]) => consumers(s) },
    { title: "Home", minor: true, cell: ([, s]) => s.home ?? h("span", { class: "muted" }, topic.partitions && s.consumers.length ? "several" : unknown) },
    { title: "Out", numeric: true, minor: true, cell: ([, s]) => rate(s.msgRateOut) },
    { title: "Unacked", numeric: true, minor: true, cell: ([, s]) => count(s.unackedMessages) },
    { title: "Backlog", numeric: true, cell: ([, s]) => [count(s.msgBacklog), s.msgDelayed > 0 && h("small", null, `${count(s.msgDelayed)} delayed`)] },
    { title: "", numeric: true, cell: ([name, s]) => topic.consume && s.isDurable && button("Reset…", () => reset(topic.name, name, s), { class: "small" }) },
  ], rows, { key: ([name]) => name, none: empty("No subscriptions", "One appears when a consumer first subscribes.") }));
}

/** @param {Stats} stats */
export function producers({ publishers }) {
  const rows = publishers.length > mostRows ? publishers.toSorted((a, b) => b.msgRateIn - a.msgRateIn).slice(0, mostRows) : publishers;
  return rows.length > 0 && card({ title: "Producers", id: "producers", note: onlySome(publishers.length, "busiest") }, table([
    { title: "Name", cell: (p) => [h("div", { class: "named" }, h("strong", null, p.producerName)), h("small", { class: "named" }, p.clientVersion)] },
    { title: "Region", cell: (p) => [p.region ?? unknown, p.relay && h("small", null, `relayed by ${p.relay}`)] },
    { title: "Address", minor: true, cell: (p) => p.address },
    { title: "Connected for", minor: true, numeric: true, cell: (p) => age(p.connectedSince) },
    { title: "In", numeric: true, cell: (p) => [rate(p.msgRateIn), h("small", null, byteRate(p.msgThroughputIn))] },
  ], rows));
}
