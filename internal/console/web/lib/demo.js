// What only the demo's console has: buttons that break things, and a switch between clusters.

import { get, reasonOf, send, session } from "./api.js";
import { h } from "./dom.js";
import { button, card, live, toast } from "./ui.js";

/**
 * @typedef {object} State
 * @property {string} cluster the one that this console shows, or "" if the demo is one cluster
 * @property {{name: string, nodes: number, running: number}[]} regions
 * @property {{regions: string[], cut: boolean, delayed: boolean}[]} paths
 */

const slowRoundTrip = 600e6; // in nanoseconds

/** @param {AbortSignal} signal @returns {Promise<State>} */
const loadState = (signal) => get("/longhaul/demo/v1/state", signal);

/** @param {string} cluster */
const consoleOf = (cluster) => `../../${cluster}/console/${location.hash}`;

/** It moves on by itself from a cluster that was killed. @param {AbortSignal} signal */
export function clusterSwitch(signal) {
  return live(signal, loadState, ({ cluster, regions }) => {
    if (cluster === "") return h("strong", null, session.cluster);
    const running = regions.filter((r) => r.running > 0);
    if (running.length > 0 && !running.some((r) => r.name === cluster)) location.replace(consoleOf(running[0].name));
    return h("select", { "aria-label": "Cluster", onchange: (/** @type {{currentTarget: HTMLSelectElement}} */ e) => location.assign(consoleOf(e.currentTarget.value)) },
      regions.map((r) => h("option", { value: r.name, selected: r.name === cluster, disabled: r.running === 0 }, r.running > 0 ? r.name : `${r.name} (killed)`)));
  });
}

/** @param {AbortSignal} signal */
export function demoPanel(signal) {
  /** The targets of the commands under way. @type {Set<string>} */
  const pending = new Set();

  /** @param {string} label @param {string} action @param {string[]} targets @param {string} [look] */
  function command(label, action, targets, look = "") {
    const key = targets.join(" and ");
    return button(label, async () => {
      if (pending.has(key)) return;
      pending.add(key);
      panel.redraw();
      await send("POST", "/longhaul/demo/v1/commands", { action, targets, round_trip_ns: slowRoundTrip }).catch((error) => toast(reasonOf(error), "bad"));
      pending.delete(key);
      dispatchEvent(new Event("changed"));
    }, { class: `small ${look}`, "aria-label": `${label} ${key}`, "aria-disabled": String(pending.has(key)) });
  }

  const panel = live(signal, loadState, ({ cluster, regions, paths }) => card({ title: "Break something", note: "This is the demo: real nodes on an emulated network.", id: "demo" },
    h("h3", null, "Regions"),
    h("ul", null, regions.map(({ name, nodes, running }) => h("li", null,
      h("span", { class: `key ${running === nodes ? "ok" : running > 0 ? "warn" : "bad"}` }, name),
      running < nodes && command("Start", "start", [name], "primary"),
      running > 0 && command("Kill", "kill", [name])))),
    paths.length > 0 && h("h3", null, "Network"),
    h("ul", null, paths.map(({ regions: ends, cut, delayed }) => h("li", null,
      h("span", { class: `key ${cut ? "bad" : delayed ? "warn" : "ok"}` }, ends.join(" ⇄ ")),
      !cut && !delayed && command("Slow", "delay", ends),
      cut || delayed ? command("Heal", "heal", ends, "primary") : command("Cut", "cut", ends)))),
    paths.some((p) => cluster !== "" && !p.regions.includes(cluster)) && h("small", { class: "muted" }, `The map has only the links of ${cluster}. The menu has the other clusters.`)));
  return panel;
}
