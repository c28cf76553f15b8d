// One namespace: where it is copied, how it is placed, and its policies.

import { get, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, time } from "../lib/format.js";
import { topicsPage } from "../lib/names.js";
import { groups, plainly } from "../lib/policies.js";
import { chainOf, drawn, planOf } from "../lib/routing.js";
import { badge, button, card, confirm, empty, facts, field, heading, live, table, toast } from "../lib/ui.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Settings } from "../lib/routing.js" */
/** @typedef {{name: string, value: unknown, from: "namespace" | "local" | "cluster" | "default"}} Policy */
/** @typedef {{topics: number, settings: Settings, policies: Policy[], grants: Record<string, string[]>}} Described */

const goals = {
  latency: "Owners go near their clients, almost whatever that costs.",
  balanced: "Latency and the bill both count.",
  cost: "As little as possible is paid for, even if clients wait up to a second.",
};

const origins = { namespace: "set here", local: "this cluster only", cluster: "cluster's default" };

/** @param {string} name @param {string} at @param {Settings} settings */
async function changeReplication(name, at, settings) {
  /** @type {string[]} */
  const clusters = await get("/admin/v2/clusters");
  const here = session.cluster;
  const others = clusters.filter((c) => c !== here);
  const plan = h("input", { name: "plan", class: "mono", value: planOf(settings), required: true, autocomplete: "off", spellcheck: "false" });
  /** @param {string} label @param {string} text */
  const preset = (label, text) => button(label, () => (plan.value = text), { class: "small" });
  confirm({
    title: `Change where ${name} is copied?`, verb: "Change replication", done: `The routes of ${name} were changed.`,
    body: [
      field("Routes", plan, [h("code", null, "a,b"), " copies both ways, ", h("code", null, "a>b"), " one way, and ", h("code", null, "a>b>c"), " through b."]),
      h("div", { class: "row" }, others.length > 0 && [
        preset("All ways", clusters.join(",")),
        preset(`From ${here}`, others.map((c) => `${here}>${c}`).join(",")),
        preset(`To ${here}`, others.map((c) => `${c}>${here}`).join(",")),
      ], preset("None", "none")),
      others.length > 0 ? h("p", { class: "muted" }, `This cluster is ${here}, and knows of ${others.join(", ")}.`)
        : h("p", { class: "muted" }, "No cluster is linked yet. Start with ", h("code", null, "longhaul link invite"), "."),
      h("p", null, "A new route copies all that is retained. Removing one deletes nothing, but stops keeping messages for it."),
    ],
    async run() {
      if (plan.value.trim() === "") throw new Error("Give the routes, or none to stop copying.");
      await send("PUT", `/longhaul/v1/namespaces/${at}/routes`, { replicate: plan.value });
    },
  });
}

/** @param {string} name @param {string} at @param {Settings} settings */
const changeGoal = (name, at, settings) => confirm({
  title: `Change the goal of ${name}?`, verb: "Change goal", done: `The goal of ${name} was changed.`,
  body: [
    Object.entries(goals).map(([goal, meaning]) => h("label", { class: "choice" },
      h("input", { type: "radio", name: "goal", value: goal, checked: goal === settings.goal }), h("span", null, h("strong", null, goal), h("small", null, meaning)))),
    h("p", null, "Its topics may move to other regions, and their clients then reconnect."),
  ],
  run: (form) => send("PATCH", `/longhaul/v1/policies/namespaces/${at}`, { goal: form.get("goal") }),
});

/** @param {Settings} settings */
const routes = ({ routes }) => table([
  { title: "Route", cell: (r) => h("strong", { class: "named" }, drawn(chainOf(r, routes).join(">"))) },
  { title: "Copies", cell: (r) => (r.start ? `from ${time(r.start)}` : "all that is retained") },
], routes, { none: empty("Not copied", "Its messages stay in this cluster.") });

/** @param {Described} described */
function policies({ policies, grants }) {
  const unlisted = new Map(policies.filter((p) => p.name !== "goal" && p.name !== "regions").map((p) => [p.name, p]));
  /** @param {Policy} p @param {[string, string]} words @returns {[string, Child]} */
  const fact = (p, [label, text]) =>
    [label, p.from === "default" ? text : h("span", { class: "named" }, h("strong", null, text), badge(origins[p.from], p.from === "cluster" ? "plain" : "info"))];
  const cards = Object.entries(groups).map(([title, members]) => card({ title }, facts(Object.entries(members).map(([name, [label, format]]) => {
    const p = unlisted.get(name);
    unlisted.delete(name);
    return p ? fact(p, [label, format(p.value)]) : false;
  }))));
  const others = [...unlisted.values()].filter((p) => p.from !== "default");
  const roles = Object.entries(grants);
  return h("div", { class: "columns", id: "policies" }, cards,
    card({ title: "Roles" }, roles.length > 0 ? facts(roles.map(([role, rights]) => [role, rights.join(", ")]))
      : empty("No grants", "Give a role rights with ", h("code", null, "longhaul namespace grant"), ".")),
    others.length > 0 && card({ title: "Other policies" }, facts(others.map((p) => fact(p, plainly(p.name, p.value))))));
}

/** @param {import("../lib/ui.js").Page} page */
export default function namespace({ root, params: { name }, signal }) {
  const at = name.split("/", 2).map(encodeURIComponent).join("/");
  root.append(live(signal, (s) => get(`/longhaul/v1/namespaces/${at}`, s), (/** @type {Described} */ n) => [
    heading(name, {
      trail: [["Namespaces", "#/namespaces"]],
      lead: ["Change its policies with ", h("code", null, `longhaul namespace set ${name}`), "."],
      actions: h("a", { class: "button", href: topicsPage(name) }, plural(n.topics, "topic")),
    }),
    h("div", { class: "columns" },
      card({
        title: "Replication", id: "replication", note: n.settings.primary ? `Only ${n.settings.primary} takes publishes.` : "Between linked clusters.",
        actions: button("Change…", () => changeReplication(name, at, n.settings).catch((error) => toast(error.message, "bad")), { class: "small" }),
      }, routes(n.settings)),
      card({ title: "Placement", id: "placement", note: "Within this cluster.", actions: button("Change goal…", () => changeGoal(name, at, n.settings), { class: "small" }) },
        facts([
          ["Goal", [h("strong", null, n.settings.goal), h("p", { class: "muted" }, Reflect.get(goals, n.settings.goal))]],
          ["Durability", n.settings.durability],
          ["Allowed regions", n.settings.regions.join(", ") || "all"],
        ]))),
    policies(n),
  ], 5000));
}
