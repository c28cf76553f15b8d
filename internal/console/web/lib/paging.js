// Lists that the server searches and cuts into pages.

import { h } from "./dom.js";
import { count } from "./format.js";
import { button } from "./ui.js";

/** @import { Page } from "./ui.js" */
/**
 * @template T
 * @typedef {{total: number, rows: T[]}} Found
 */

const size = 25;

/**
 * Keeps a list's search and position in the page's address.
 * @param {Page} page
 * @param {() => unknown} reload
 */
export function paging({ query, remember, signal }, reload) {
  const skip = () => Math.max(0, Math.min(parseInt(query.get("skip") ?? "") || 0, 1e9));
  /** @param {Record<string, string>} values */
  function change(values) {
    if (signal.aborted) return;
    remember({ skip: "", ...values });
    reload();
  }
  let typing = 0;
  return {
    change,

    /** The query of a request, with these of the address's parameters. @param {string[]} names */
    query: (...names) =>
      "?" + new URLSearchParams([...[...query].filter(([name]) => names.includes(name)), ["skip", String(skip())], ["count", String(size)]]),

    /** @param {string} label */
    search: (label) => h("input", {
      type: "search", class: "search", name: "q", value: query.get("q"), placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false",
      oninput(/** @type {{target: HTMLInputElement}} */ { target }) {
        clearTimeout(typing);
        typing = setTimeout(change, 120, { q: target.value.trim() });
      },
    }),

    /** The foot of a list that has more than one page. @param {Found<unknown>} found */
    foot({ total, rows }) {
      const from = skip();
      const last = Math.max(0, Math.ceil(total / size) - 1) * size;
      /** @param {string} label @param {number} to */
      const go = (label, to) => button(label, () => change({ skip: to ? String(to) : "" }), { class: "small", disabled: to === from });
      return (total > size || from > 0) && h("div", { class: "pager" },
        h("span", { class: "muted" }, rows.length > 0 ? `${count(from + 1)}–${count(from + rows.length)} of ${count(total)}` : `${count(total)} in all`),
        h("div", { class: "actions" }, go("First", 0), go("Previous", Math.min(last, Math.max(0, from - size))), go("Next", Math.min(last, from + size)), go("Last", last)));
    },
  };
}
