// What the scheduler would do next, and what it has done and why.

import { get, path, send } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, button, card, confirm, empty, heading, live, notice, stats, table } from "../lib/ui.js";

/** @typedef {{topic: string, from: string, to: string, reason: string, why: string, time?: string, others?: number}} Move */
/** @typedef {{latency_ms: number, egress_bytes: number, bill_per_hour: number, peak_load: number, overloaded: number, misplaced: number}} Totals */
/** @typedef {{leader: string, planned: string, paused: boolean, active_topics: number, waiting_moves: number, totals: Totals, regions: {name: string}[]}} Chart */
/** @typedef {{moves: Move[], unlisted: number, before: Totals, after: Totals, brokers: {region: string, have: number, need: number}[]}} Plan */

const map = "/longhaul/v1/map";
const mostPlanned = 20;
const mostMoves = 100;
const planInterval = 10_000; // A plan is work for the leader.

/** @param {import("../lib/ui.js").Page} page */
export default function scheduler({ root, signal }) {
  const actions = h("div", { class: "actions" });
  /** @type {HTMLSelectElement} */
  const whatIf = h("select", { "aria-label": "What if", onchange: () => plan.refresh() }, h("option", { value: "" }, "As things are"));

  const summary = live(signal, (s) => /** @type {Promise<Chart>} */ (get(map, s)), (chart) => {
    patch(actions, button(chart.paused ? "Resume" : "Pause", chart.paused ? resume : pause, { class: chart.paused && "primary" }));
    patch(whatIf, h("option", { value: "" }, "As things are"),
      chart.regions.length > 1 && chart.regions.map(({ name }) => h("option", { value: `lose=${name}` }, `If ${name} were lost`)),
      chart.regions.map(({ name }) => h("option", { value: `add=${name}` }, `With another broker in ${name}`)));
    return [
      chart.paused && notice("warn", "The scheduler is paused. Takeovers, drains, pins and the allowed regions go on working."),
      stats([
        { label: "Planned by", value: chart.leader, note: format.ago(chart.planned) },
        { label: "Active topics", value: format.count(chart.active_topics), note: `${format.plural(chart.waiting_moves, "move")} waiting` },
        { label: "Expected wait", value: format.millis(chart.totals.latency_ms || null), note: "mean, for each entry" },
        { label: "Estimated bill", value: format.dollars(chart.totals.bill_per_hour), note: "an hour" },
        { label: "Busiest broker", value: format.percent(chart.totals.peak_load), note: "of its capacity", tone: chart.totals.overloaded > 0 ? "warn" : undefined },
      ]),
    ];
  });
  const plan = live(signal, (s) => /** @type {Promise<Plan>} */ (get(`${map}/plan${whatIf.value && path`?what_if=${whatIf.value}`}`, s)),
    (next) => drawPlan(next, whatIf.value), planInterval);
  const moves = live(signal, (s) => /** @type {Promise<Move[]>} */ (get(`${map}/moves?count=${mostMoves}`, s)), (made) =>
    table([{ title: "When", cell: (m) => m.time && h("time", { class: "nowrap", title: format.time(m.time) }, format.ago(m.time)) }, ...columns], made,
      { none: empty("No topic has moved yet", "Every change of owner is listed here, with its reason.") }));

  root.append(
    heading("Scheduler", { lead: "It moves each topic to where its clients wait least, for what that costs.", actions }),
    summary,
    card({ id: "plan", title: "The next plan", note: "A move is made once its gain has lasted.", actions: whatIf }, plan),
    card({ id: "moves", title: "Moves", note: `The latest ${mostMoves}, newest first.` }, moves));
}

/** @type {import("../lib/ui.js").Column<Move>[]} */
const columns = [
  {
    title: "Topic",
    cell: (m) => [
      h("a", { class: "topic", href: path`#/topic/${m.topic}` }, m.topic.replace(/^persistent:\/\//, "").split(/(?<=\/)/).map((part) => [part, h("wbr")])),
      m.others ? h("small", null, `and ${format.plural(m.others, "other")}`) : null],
  },
  { title: "Move", cell: (m) => [h("span", { class: "nowrap" }, m.from || "nowhere"), " ", h("span", { class: "nowrap" }, `→ ${m.to}`)] },
  { title: "Reason", cell: (m) => [badge(m.reason, m.reason === "takeover" ? "warn" : "info"), " ", h("span", { class: "minor" }, m.why)] },
];

/** @param {Plan} plan @param {string} whatIf */
function drawPlan({ moves, unlisted, before, after, brokers }, whatIf) {
  const all = moves.length + unlisted;
  /** @param {keyof Totals} figure @param {(n: number) => string} show */
  const change = (figure, show) => h("strong", null, `${show(before[figure])} → ${show(after[figure])}`);
  return [
    brokers.filter((b) => b.need > b.have && whatIf !== `lose=${b.region}`).map((b) => notice("warn", `${b.region} has ${format.plural(b.have, "broker")}, and needs ${b.need}.`)),
    all > 0 && h("p", null,
      `${format.plural(all, "move")}${all > mostPlanned ? `, of which the ${mostPlanned} most urgent are shown` : ""}. The wait: `, change("latency_ms", format.millis),
      ". The bill for an hour: ", change("bill_per_hour", format.dollars), "."),
    table(columns, moves.slice(0, mostPlanned), { none: empty("Nothing to move", "No active topic would be better off elsewhere.") }),
  ];
}

function pause() {
  confirm({
    title: "Pause the scheduler?", verb: "Pause", danger: true, done: "The scheduler is paused.",
    body: h("p", null, "Topics no longer move for latency, cost or load. Takeovers, drains, pins and the allowed regions go on working."),
    run: () => send("POST", `${map}/pause`),
  });
}

function resume() {
  confirm({
    title: "Resume the scheduler?", verb: "Resume", done: "The scheduler is running.",
    body: h("p", null, "The moves of the next plan will be made."),
    run: () => send("POST", `${map}/resume`),
  });
}
