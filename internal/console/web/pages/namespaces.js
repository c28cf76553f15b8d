import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, unknown } from "../lib/format.js";
import { namespacePage, topicsPage } from "../lib/names.js";
import { paging } from "../lib/paging.js";
import { drawn, planOf } from "../lib/routing.js";
import { badge, card, empty, heading, live, table } from "../lib/ui.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Namespace, Settings } from "../lib/routing.js" */

/** A column that only a tenant's administrators can read. @param {string} title @param {(s: Settings) => Child} show @param {boolean} [minor] */
const setting = (title, show, minor) => ({ title, minor, cell: (/** @type {Namespace} */ n) => (n.settings ? show(n.settings) : unknown) });

/** @param {string} text */
const faint = (text) => h("span", { class: "muted" }, text);

/** @param {import("../lib/ui.js").Page} page */
export default function namespaces(page) {
  const pages = paging(page, () => list.refresh());
  const list = live(page.signal, (s) => get("/longhaul/v1/namespaces" + pages.query("q"), s), (/** @type {import("../lib/paging.js").Found<Namespace>} */ found) =>
    card({}, table([
      { title: "Namespace", cell: (n) => h("div", { class: "named" }, h("a", { href: (n.settings ? namespacePage : topicsPage)(n.name) }, n.name)) },
      setting("Replication", (s) => h("div", { class: "named" }, s.routes.length ? drawn(planOf(s)) : faint("none"), s.primary && badge(`primary: ${s.primary}`, "info"))),
      setting("Durability", (s) => s.durability, true),
      setting("Goal", (s) => s.goal, true),
      setting("Allowed regions", (s) => s.regions.join(", ") || faint("all"), true),
      { title: "Topics", numeric: true, cell: (n) => h("a", { href: topicsPage(n.name) }, count(n.topics)) },
    ], found.rows, {
      key: (n) => n.name,
      none: page.query.size > 0 ? empty("No namespace matches", "Try fewer words.") : empty("No namespaces", "There is none in which you have any rights."),
    }), pages.foot(found)), 5000);
  page.root.append(heading("Namespaces", { lead: "A namespace's topics share its policies, and are copied to the same clusters." }),
    h("div", { class: "toolbar" }, pages.search("Search namespaces")), list);
}
