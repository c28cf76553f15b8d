// The pieces that pages are made of.

import { ApiError, reasonOf } from "./api.js";
import { h, patch } from "./dom.js";
import { clock } from "./format.js";

/** @import { Attributes, Child, Children } from "./dom.js" */
/** @typedef {"ok" | "warn" | "bad" | "info" | "plain"} Tone */
/**
 * What a page's default export is called with.
 * @typedef {object} Page
 * @property {HTMLElement} root where the page draws
 * @property {Record<string, string>} params the route's `:names`, decoded
 * @property {URLSearchParams} query
 * @property {(values: Record<string, string>) => void} remember sets the address's query without reopening the page; "" removes a name
 * @property {AbortSignal} signal aborted when the page is left
 */

/**
 * A page's title. The trail is the pages above it, each as its name and address.
 * @param {string} title
 * @param {{lead?: Child, trail?: [string, string][], actions?: Child}} [more]
 */
export function heading(title, { lead, trail, actions } = {}) {
  return h("header", { class: "heading" },
    h("div", null,
      trail && h("nav", { class: "trail", "aria-label": "Breadcrumbs" }, trail.map(([name, href]) => h("a", { href }, name))),
      h("h1", null, title),
      lead && h("p", { class: "muted" }, lead)),
    actions && h("div", { class: "actions" }, actions));
}

/**
 * A titled box. A table in it reaches its edges.
 * @param {{title?: Child, note?: Child, actions?: Child, id?: string}} head
 * @param {Children} children
 */
export function card({ title, note, actions, id }, ...children) {
  return h("section", { class: "card", id },
    title && h("header", null,
      h("div", null, h("h2", null, title), note && h("p", { class: "muted" }, note)),
      actions && h("div", { class: "actions" }, actions)),
    children);
}

/** @param {Child} text @param {Tone} [tone] */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @param {Tone} tone @param {Children} children */
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, children);

/** What stands where there is nothing to show. @param {string} title @param {Children} advice */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", null, title), h("p", null, advice));

/** @param {Child} label @param {(event: MouseEvent) => unknown} onclick @param {Attributes} [attributes] its class may be primary, danger or small */
export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export const field = (label, control, hint) => h("label", { class: "field" }, h("span", null, label), control, hint && h("small", { class: "muted" }, hint));

/** A row of large figures. @param {{label: string, value: Child, note?: Child, tone?: Tone}[]} items */
export function stats(items) {
  return h("dl", { class: "stats" }, items.map(({ label, value, note, tone }) =>
    h("div", { class: tone }, h("dt", null, label), h("dd", null, value), note && h("dd", { class: "muted" }, note))));
}

/** Names and their values. @param {([string, Child] | false)[]} pairs */
export const facts = (pairs) => h("dl", { class: "facts" }, pairs.map((pair) => pair && [h("dt", null, pair[0]), h("dd", null, pair[1])]));

/** A bar that is filled to a share from 0 to 1. @param {number} share @param {Child} label @param {Tone} [tone] */
export function meter(share, label, tone = share > 0.9 ? "bad" : share > 0.75 ? "warn" : "info") {
  const width = `${Math.min(100, Math.max(0, share * 100))}%`;
  return h("span", { class: `meter ${tone}` }, h("span", { class: "track" }, h("span", { style: { width } })), h("span", null, label));
}

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {boolean} [numeric] aligns it to the right
 * @property {boolean} [minor] leaves it out on a narrow screen
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{none?: Child, key?: (row: T) => string}} [more] what to show without rows, and what identifies a row
 */
export function table(columns, rows, { none, key } = {}) {
  if (rows.length === 0 && none) return none;
  const classes = columns.map((c) => [c.numeric && "numeric", c.minor && "minor"].filter(Boolean).join(" ") || null);
  return h("div", { class: "table" }, h("table", null,
    h("thead", null, h("tr", null, columns.map((c, i) => h("th", { scope: "col", class: classes[i] }, c.title)))),
    h("tbody", null, rows.map((row) =>
      h("tr", { "data-key": key?.(row) }, columns.map((c, i) => h("td", { class: classes[i] }, c.cell(row))))))));
}

/**
 * A part of a page that loads its data, draws it with `patch`, and does so again every few seconds
 * while the tab is in view, and after each confirmed action. If loading fails it says why, and keeps
 * what it has shown. It is `aria-busy` until the first answer.
 * @template T
 * @param {AbortSignal} signal ends it
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {(data: T) => Child} draw
 * @param {number} [every] milliseconds; 0 loads only once, and on `refresh`
 * @returns {HTMLElement & {refresh: () => Promise<void>, redraw: () => void}} `refresh` drops a load that is under way
 */
export function live(signal, load, draw, every = 2000) {
  const problem = h("div", { class: "problem" });
  const content = h("div", { class: "stack" }, h("div", { class: "loading", role: "status" }, "Loading…"));
  const element = h("div", { class: "live", "aria-busy": "true" }, problem, content);
  /** @type {{data: T, at: number} | undefined} */
  let last;
  let timer = 0;
  let attempt = new AbortController();

  const redraw = () => void (last && patch(content, draw(last.data)));

  /** @param {string} reason */
  function complain(reason) {
    if (!last) patch(content);
    patch(problem, notice(last ? "warn" : "bad",
      h("span", null, h("strong", null, last ? `Not updated since ${clock(last.at)}. ` : "This could not be loaded. "), reason),
      button("Try again", refresh, { class: "small" })));
    element.classList.add("stale");
  }

  async function refresh() {
    clearTimeout(timer);
    attempt.abort();
    attempt = new AbortController();
    const current = AbortSignal.any([signal, attempt.signal]);
    if (last && every) timer = setTimeout(complain, 5000, "The server is slow to answer.");
    const result = await load(current).then((data) => ({ data }), (error) => ({ error }));
    if (current.aborted) return;
    clearTimeout(timer);
    if (every) timer = setTimeout(() => document.hidden || refresh(), every);
    element.removeAttribute("aria-busy");
    if ("error" in result) {
      complain(reasonOf(result.error));
      if (!(result.error instanceof ApiError)) reportError(result.error);
      return;
    }
    last = { data: result.data, at: Date.now() };
    element.classList.remove("stale");
    patch(problem);
    redraw();
  }

  signal.addEventListener("abort", () => clearTimeout(timer));
  if (every) {
    addEventListener("changed", refresh, { signal });
    document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  }
  refresh();
  return Object.assign(element, { refresh, redraw });
}

/**
 * Asks before an action. If `run` throws, the dialog stays and shows why. `run` gets the values
 * of the named controls in `body`. Resolves to whether the action was done.
 * @param {{title: string, body: Child, verb: string, danger?: boolean, done?: string, run: (form: FormData) => Promise<unknown>}} action
 * @returns {Promise<boolean>}
 */
export function confirm({ title, body, verb, danger, done, run }) {
  const problem = h("div", { class: "problem" });
  const submit = h("button", { type: "submit", class: danger ? "danger" : "primary" }, verb);
  const form = h("form", { class: "stack", onsubmit }, h("h2", { id: "dialog-title" }, title), body, problem,
    h("div", { class: "actions" }, button("Cancel", () => dialog.close()), submit));
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, form);

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await run(new FormData(form));
      dialog.close("done");
      if (done) toast(done);
      dispatchEvent(new Event("changed"));
    } catch (error) {
      if (dialog.open) patch(problem, notice("bad", reasonOf(error)));
      else toast(reasonOf(error), "bad");
    }
    submit.disabled = false;
  }

  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "done");
  }));
}

/** Says something for a few seconds. @param {string} text @param {Tone} [tone] */
export function toast(text, tone = "ok") {
  const element = notice(tone, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 10_000 : 4000);
}
