import { h, patch } from "../lib/dom.js";
import { paging } from "../lib/paging.js";
import { topicList } from "../lib/topiclist.js";
import { button, empty, heading } from "../lib/ui.js";

/** @param {import("../lib/ui.js").Page} page */
export default function topics(page) {
  const { root, query, signal } = page;
  const filter = h("div", { class: "row" });
  const pages = paging(page, () => {
    drawFilter();
    list.refresh();
  });
  const list = topicList(signal, () => "/longhaul/v1/topics" + pages.query("q", "namespace"), {
    foot: pages.foot,
    none: () => (query.has("q") || query.has("skip")
      ? empty("No topic matches", "A topic matches if its tenant, namespace or name has each word of the search.")
      : empty("No topics here", "A topic appears when a client first uses it, or with ", h("code", null, "longhaul topic create NAME"), ".")),
  });

  function drawFilter() {
    const namespace = query.get("namespace");
    patch(filter, namespace && button(`In ${namespace}  ✕`, () => pages.change({ namespace: "" }), { "aria-pressed": "true", title: "Search all namespaces" }));
  }

  drawFilter();
  root.append(heading("Topics", { lead: "Rates count messages, and backlogs count entries: a message or a batch." }),
    h("div", { class: "toolbar" }, pages.search("Search topics"), filter), list);
}
