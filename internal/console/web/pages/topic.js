// One topic: its traffic, its subscriptions, where it is, and why.

import { get, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, byteRate, count, duration, plural, rate, time } from "../lib/format.js";
import { administers, messagesPage, namespacePage, parts, topicAPI, topicPage, trailTo } from "../lib/names.js";
import { paging } from "../lib/paging.js";
import { kindOf, ownersOf, topicList } from "../lib/topiclist.js";
import { button, card, empty, heading, live, stats } from "../lib/ui.js";
import { producers, subscriptions } from "./topic/clients.js";
import { copies, linked, shadows } from "./topic/copies.js";
import { placement } from "./topic/placement.js";

/** @import { Topic } from "../lib/topiclist.js" */
/** @import { Stats } from "./topic/clients.js" */
/** @import { Holdings, Where } from "./topic/copies.js" */

/** Adding up more partitions than this loads them all, so it waits to be asked for. */
const manyPartitions = 64;

/** @param {import("../lib/ui.js").Page} page */
export default function topic(page) {
  const { root, params: { name }, signal } = page;
  const { local, tenant, namespace, path } = parts(name);
  const admin = administers(tenant);
  let opened = false;

  /** @param {Topic} t */
  function title(t) {
    return heading(local, {
      trail: trailTo(name),
      lead: h("span", { class: "about" }, kindOf(t), h("span", null, "Owner: ", h("span", { class: "value" }, ownersOf(t.owners))),
        t.source && h("span", null, "Source: ", h("a", { href: topicPage(t.source) }, parts(t.source).local)),
        t.created > 0 && h("span", null, `Created ${time(t.created)}`)),
      actions: [
        admin && h("a", { class: "button", href: namespacePage(namespace) }, "Namespace"),
        t.consume && h("a", { class: "button primary", href: messagesPage(name) }, "Browse messages"),
      ],
    });
  }

  /** @param {Topic} t */
  function usage(t) {
    const address = `/admin/v2${path}/${t.partitions ? "partitioned-stats?perPartition=false&" : "stats?"}subscriptionBacklogSize=false`;
    let wanted = t.partitions <= manyPartitions;
    const part = live(signal, async (s) => (wanted ? /** @type {Stats} */ (await get(address, s)) : null), (s) => (s ? [
      stats([
        { label: "In", value: rate(s.msgRateIn), note: byteRate(s.msgThroughputIn) },
        { label: "Out", value: rate(s.msgRateOut), note: byteRate(s.msgThroughputOut) },
        {
          label: "Largest backlog", value: count(Object.values(s.subscriptions).reduce((most, sub) => Math.max(most, sub.msgBacklog), 0)),
          note: s.oldestBacklogMessageAgeSeconds > 0 ? `entries, the oldest ${duration(s.oldestBacklogMessageAgeSeconds)} old` : "entries",
        },
        { label: "Stored", value: bytes(s.storageSize), note: plural(s.numberOfEntries, "entry", "entries") },
      ]),
      subscriptions(t, s),
      producers(s),
    ] : card({}, empty("Subscriptions and totals", `Adding these up loads all ${count(t.partitions)} partitions.`, h("br"), button("Add them up", () => {
      wanted = true;
      part.refresh();
    })))));
    return part;
  }

  /** Where it is comes from the metadata, so it still shows while the owner is down. @param {Topic} t */
  function whereabouts(t) {
    /** @param {AbortSignal} s @returns {Promise<[Where | null, Holdings | null]>} */
    const load = (s) => Promise.all([
      admin && !t.partitions ? get(topicAPI(name) + "/where", s) : null,
      t.partitions > manyPartitions ? null : get(topicAPI(name) + "/holdings", AbortSignal.any([s, AbortSignal.timeout(3000)])).catch(() => null),
    ]);
    return live(signal, load, ([where, holdings]) => [where && copies(where, holdings), holdings && linked(holdings, session.cluster), where && shadows(where)]);
  }

  function partitions() {
    const pages = paging(page, () => list.refresh());
    const list = topicList(signal, () => topicAPI(name) + "/partitions" + pages.query(), { title: "Partitions", foot: pages.foot, none: () => null });
    return list;
  }

  root.append(live(signal, (s) => get(topicAPI(name), s), (/** @type {Topic} */ t) => {
    if (!opened) root.append(usage(t), ...(t.partitions ? [partitions()] : []), whereabouts(t), ...(admin ? [placement(t, signal)] : []));
    opened = true;
    return title(t);
  }));
}
