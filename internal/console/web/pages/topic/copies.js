// Who has which of a topic's entries: regions, buckets, shadows and linked clusters.

import { h } from "../../lib/dom.js";
import { ago, bytes, count, duration, percent, plural, unknown } from "../../lib/format.js";
import { badge, card, empty, meter, table } from "../../lib/ui.js";

/** @import { Owner } from "../../lib/topiclist.js" */
/** @typedef {{first: number, last: number | null, regions: string[] | null, bucket?: string}} Range */
/** @typedef {{node: string, region: string, relays: number, readers: number, homes: string[], copy: {lag_entries: number, received_bytes: number, lost_since?: string} | null}} Shadow */
/** @typedef {{owner: Owner | null, durability: string, ranges: Range[], trailing: Range[], shadows: Shadow[]}} Where */
/** @typedef {{connected: boolean, sends: boolean, receives: boolean, lag_entries: number, lag_seconds: number}} Link */
/** @typedef {{start: number, end: number, origins: Record<string, number>, links: Record<string, Link>}} Holdings */
/** @typedef {{first: number, end: number, kind: keyof typeof kinds}} Piece */

const kinds = { sealed: "Durable copy", open: "Durable copy that takes new entries", trailing: "Trailing copy, for readers", cold: "In a bucket", lost: "No whole copy" };

/** Gives each region and bucket its pieces. @param {Where} where @param {number} start @param {number} end */
function lanesOf({ ranges, trailing }, start, end) {
  /** @type {Map<string, Piece[]>} */
  const lanes = new Map();
  /** @param {string} holder @param {Range} range @param {Piece["kind"]} kind */
  function add(holder, { first, last }, kind) {
    const piece = { first: Math.max(first, start), end: Math.min(end, last === null ? end : last + 1), kind };
    if (piece.end > piece.first || kind === "open") lanes.set(holder, [...(lanes.get(holder) ?? []), piece]);
  }
  for (const range of trailing) for (const region of range.regions ?? []) add(region, range, "trailing");
  for (const range of ranges) {
    for (const region of range.regions ?? []) add(region, range, range.last === null ? "open" : "sealed");
    if (range.bucket) add(range.bucket, range, "cold");
    else if (!range.regions?.length) add("Nowhere", range, "lost");
  }
  /** @param {[string, Piece[]]} lane */
  const rank = ([, pieces]) => ["cold", "lost"].indexOf(pieces[0].kind);
  return [...lanes].sort((a, b) => rank(a) - rank(b) || a[0].localeCompare(b[0]));
}

/** How many offsets some pieces cover. They may overlap. @param {Piece[]} pieces */
function covered(pieces) {
  let total = 0;
  let reached = 0;
  for (const { first, end } of pieces.toSorted((a, b) => a.first - b.first)) {
    total += Math.max(0, end - Math.max(first, reached));
    reached = Math.max(reached, end);
  }
  return total;
}

/** @param {Where} where @param {Holdings | null} holdings null while the owner does not answer */
export function copies(where, holdings) {
  const head = { title: "Where the data is", id: "copies", note: "The offsets that each region and bucket holds.", actions: badge(`durability: ${where.durability}`) };
  const last = where.ranges.at(-1);
  if (!last || (holdings && holdings.end === holdings.start)) return card(head, empty("Nothing is stored", "Bars appear here once the topic has messages."));
  const start = holdings?.start ?? where.ranges[0].first;
  // Only the owner knows how long the open range is. Without it that gets a tenth of the width.
  const end = holdings?.end ?? (last.last === null ? last.first + Math.ceil((last.first - start + 1) / 9) : last.last + 1);
  const lanes = lanesOf(where, start, end);
  /** @param {number} n */
  const share = (n) => `${(100 * n) / (end - start)}%`;
  /** @param {Piece} p */
  const bar = (p) => h("span", {
    class: `piece ${p.kind}`, style: { right: share(Math.max(0, end - p.end)), width: share(Math.max(0, p.end - p.first)) },
    title: `${kinds[p.kind]}: ${count(p.first)} ${p.kind === "open" ? "onwards" : `to ${count(p.end - 1)}`}`,
  });
  return card(head,
    h("div", { class: "lanes" },
      lanes.map(([holder, pieces]) => [
        h("div", { class: "named" }, h("strong", null, holder), holder === where.owner?.region && badge("owner", "info")),
        h("div", { class: "lane", role: "img", "aria-label": `${holder} holds ${plural(covered(pieces), "entry", "entries")}` }, pieces.map(bar)),
        h("span", { class: "numeric muted" }, holdings ? percent(Math.floor((100 * covered(pieces)) / (end - start)) / 100) : unknown),
      ]),
      h("div", { class: "axis" }, h("span", null, `offset ${count(start)}`), h("span", null, holdings ? count(end - 1) : "the owner does not answer"))),
    h("div", { class: "swatches" }, Object.entries(kinds).map(([kind, meaning]) =>
      lanes.some(([, pieces]) => pieces.some((p) => p.kind === kind)) && h("span", null, h("span", { class: `piece ${kind}` }), meaning))));
}

/** @param {Holdings} holdings @param {string} here */
export function linked({ links, origins }, here) {
  const all = Object.values(origins).reduce((sum, n) => sum + n, 0);
  /** @param {string} cluster @param {Link} link */
  function progress(cluster, { sends, connected, lag_entries: lag }) {
    if (!sends) return h("span", { class: "muted" }, "not sent there");
    if (!connected && lag === 0) return h("span", { class: "muted" }, "unknown");
    // A cluster that passes on the entries of others may owe more than its own.
    const owed = lag > (origins[here] ?? 0) ? Math.max(lag, all - (origins[cluster] ?? 0)) : origins[here] ?? 0;
    return meter(owed ? 1 - lag / owed : 1, lag ? `${count(owed - lag)} of ${count(owed)}` : `all ${count(owed)}`, connected ? "ok" : "bad");
  }
  const rows = Object.entries(links);
  return rows.length > 0 && card({ title: "Linked clusters", id: "linked", note: `How many of the entries from ${here} each has confirmed, and how many came from it.` }, table([
    { title: "Cluster", cell: ([name, l]) => h("div", { class: "named" }, h("strong", null, name), !l.connected && badge("not copying", "bad")) },
    { title: "It has", cell: ([name, l]) => progress(name, l) },
    { title: "Behind by", numeric: true, minor: true, cell: ([, l]) => (l.lag_entries ? [plural(l.lag_entries, "entry", "entries"), h("small", null, duration(l.lag_seconds))] : unknown) },
    { title: "Came from it", numeric: true, minor: true, cell: ([name, l]) => (l.receives || Object.hasOwn(origins, name) ? count(Object.hasOwn(origins, name) ? origins[name] : 0) : unknown) },
  ], rows, { key: ([name]) => name }));
}

/** @param {Where} where */
export function shadows({ shadows }) {
  /** @param {Shadow} shadow */
  function state({ copy }) {
    if (!copy) return badge("relays only");
    if (copy.lost_since) return badge(`lost its owner ${ago(copy.lost_since)}`, "bad");
    return copy.lag_entries ? badge(`${plural(copy.lag_entries, "entry", "entries")} behind`, "info") : badge("up to date", "ok");
  }
  return shadows.length > 0 && card({ title: "Shadows", id: "shadows", note: "Brokers that serve the topic to their own region." }, table([
    { title: "Broker", cell: (s) => [h("strong", null, s.node), h("small", null, s.region)] },
    { title: "Copy", cell: state },
    { title: "Home of", cell: (s) => h("span", { class: "named" }, s.homes.join(", ") || unknown) },
    { title: "Relays", numeric: true, minor: true, cell: (s) => count(s.relays) },
    { title: "Readers", numeric: true, minor: true, cell: (s) => count(s.readers) },
    { title: "Received", numeric: true, minor: true, cell: (s) => bytes(s.copy?.received_bytes) },
  ], shadows, { key: (s) => s.node }));
}
