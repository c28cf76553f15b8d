// Links to other clusters and paths between a cluster's own regions, in one form.

import { get } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";

/** @import { Tone } from "./ui.js" */
/** @typedef {{code: string, severity: string, subject: string, since: string, problem: string, advice: string, effects?: string[]}} Condition */
/**
 * @typedef {object} Region
 * @property {string} name
 * @property {number} nodes
 * @property {string[]} down
 * @property {string[]} draining
 * @property {number} topics
 * @property {number} disk_used
 * @property {number} disk_free
 * @property {number} traffic
 * @property {{count: number, lag_entries: number}} shadows
 */
/**
 * @typedef {object} Path
 * @property {[string, string]} regions
 * @property {"up" | "slow" | "cut" | "unknown"} state
 * @property {string} [why]
 * @property {string} [advice]
 * @property {{round_trip_ms: number | null, flow: number, bandwidth: number, loss: number}[]} ways
 * @property {number[]} trend
 */
/**
 * @typedef {object} Link
 * @property {string} cluster
 * @property {string} state
 * @property {boolean} connected
 * @property {string} since
 * @property {string} [reason]
 * @property {string} [slow]
 * @property {string} [why]
 * @property {string} [advice]
 * @property {boolean} paused
 * @property {number} limit_bytes_per_second
 * @property {number} round_trip_ms
 * @property {number | null} lag_seconds
 * @property {number} lag_entries
 * @property {number | null} lag_bytes
 * @property {number | null} catch_up_seconds
 * @property {number | null} disk_full_seconds
 * @property {number} sent_entries
 * @property {number} sent_bytes
 * @property {number} wire_bytes
 * @property {number} received_entries
 * @property {number} received_bytes
 * @property {number} sent_bytes_per_second
 * @property {number} received_bytes_per_second
 * @property {string[] | null} namespaces
 * @property {number} topics
 * @property {{topic: string, reason: string, since: string}[]} [stalled]
 * @property {string[]} [unanswered_brokers]
 * @property {number[]} trend
 */
/**
 * @typedef {object} Overview
 * @property {string} cluster
 * @property {{name: string, region: string, version: string}} node
 * @property {Condition[]} conditions
 * @property {Region[]} regions
 * @property {Path[]} paths
 * @property {Link[]} links
 */
/**
 * A link or a path.
 * @typedef {object} Connection
 * @property {string} id which is also the query that asks for its history
 * @property {[string, string]} ends
 * @property {string} name
 * @property {keyof typeof states} state
 * @property {string} why
 * @property {string} advice
 * @property {number | null} roundTrip in milliseconds
 * @property {number} out bytes a second from the first end
 * @property {number} back
 * @property {number[]} trend of a link's lag, or of a path's round trip
 * @property {Link} [link]
 * @property {Path} [path]
 */

/** The states of a connection and their tones, the worst first. */
export const states = /** @type {const} */ ({ cut: "bad", stalled: "bad", slow: "warn", paused: "plain", connecting: "plain", unknown: "plain", up: "ok" });

/** @type {Record<string, keyof typeof states>} */
const linkStates = { down: "cut", stalled: "stalled", "catching-up": "slow", paused: "paused", connecting: "connecting", up: "up" };

/** @param {AbortSignal} signal @returns {Promise<Overview>} */
export const loadOverview = (signal) => get("/longhaul/v1/overview", signal);

/** Lists them worst first. Those that are well stay in the order of their names. @param {Overview} overview */
export function connectionsOf({ cluster, conditions, links, paths }) {
  /** @type {Connection[]} */
  const all = [];
  for (const link of links) {
    const advice = conditions.find((c) => c.subject === `link ${link.cluster}`)?.advice ?? link.advice ?? "";
    all.push({
      link, id: `link=${encodeURIComponent(link.cluster)}`, ends: [cluster, link.cluster], name: `${cluster} → ${link.cluster}`,
      state: linkStates[link.state] ?? "unknown", why: link.why ?? link.reason ?? "", advice, trend: link.trend,
      roundTrip: (link.connected && link.round_trip_ms) || null, out: link.connected ? link.sent_bytes_per_second : 0, back: link.connected ? link.received_bytes_per_second : 0,
    });
  }
  for (const path of paths) {
    const [out, back] = path.ways;
    all.push({
      path, id: path.regions.map((r) => `region=${encodeURIComponent(r)}`).join("&"), ends: path.regions, name: path.regions.join(" ⇄ "),
      state: path.state, why: path.why ?? "", advice: path.advice ?? "", trend: path.trend,
      roundTrip: out.round_trip_ms ?? back.round_trip_ms, out: out.flow, back: back.flow,
    });
  }
  const rank = Object.keys(states);
  const lag = (/** @type {Connection} */ c) => (c.state === "up" ? 0 : c.link?.lag_seconds ?? 0);
  return all.sort((a, b) => rank.indexOf(a.state) - rank.indexOf(b.state) || lag(b) - lag(a));
}

/** @param {Connection} connection */
export const addressOf = (connection) => `#/links?${new URLSearchParams({ show: connection.id })}`;

/** Says whether a link's lag shrinks. @param {Link} link */
export function outlook(link) {
  if (link.lag_seconds === null) return "not known";
  if (link.lag_entries === 0) return "nothing waits";
  if (!link.slow) return "keeping up";
  if (link.catch_up_seconds !== null) return `shrinking, done in ${format.duration(Math.ceil(link.catch_up_seconds))}`;
  return link.disk_full_seconds === null ? "not shrinking" : "growing";
}

/** @param {Region} region @returns {{text: string, tone: Tone}} */
export function stateOfRegion({ nodes, down, draining }) {
  if (down.length === nodes) return { text: "down", tone: "bad" };
  if (down.length > 0) return { text: `${down.length} of ${nodes} down`, tone: "warn" };
  return draining.length > 0 ? { text: "draining", tone: "info" } : { text: "up", tone: "ok" };
}

/** Shows the server's words with the commands in them as code. @param {string} text */
export function prose(text) {
  const parts = text.split(/`([^`]+)`|'(longhaul [^']+)'|(?<=: )(longhaul .+)$/);
  return parts.map((part, i) => part && (i % 4 === 0 ? part : h("code", null, part)));
}
