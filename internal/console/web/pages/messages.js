// The message browser. It reads the topic's log, and has no subscription.

import { get } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { bytes, count, plural, time } from "../lib/format.js";
import { messagesPage, parts, topicAPI, topicPage, trailTo } from "../lib/names.js";
import { glimpse, whole } from "../lib/payload.js";
import { badge, button, card, empty, facts, heading, live, notice } from "../lib/ui.js";

/** @import { Shown } from "../lib/payload.js" */
/** @import { Topic } from "../lib/topiclist.js" */
/** @import { Page } from "../lib/ui.js" */
/**
 * Times are Unix milliseconds, as strings.
 * @typedef {object} Message
 * @property {string} place
 * @property {string} id
 * @property {string} origin
 * @property {string} producer
 * @property {string} sequence_id
 * @property {string} published
 * @property {string} stored
 * @property {string} [event_time]
 * @property {string} [deliver_at]
 * @property {number} [batch]
 * @property {string} [compression]
 * @property {string} [schema_version]
 * @property {string} [schema_type]
 * @property {Shown | null} key
 * @property {Shown | null} value
 * @property {number} size
 * @property {[string, string][]} properties
 * @property {boolean} [properties_cut]
 * @property {string} [unreadable]
 */
/** @typedef {{start: number, end: number, first: string, next: string, messages: Message[]}} Stretch */

const pageSize = 25;
const tailEvery = 1000;

/** A producer may give any number as a time. One that is no date stays as it is. @param {string} millis */
function moment(millis) {
  const n = Number(millis);
  return n >= 0 && n < 253402300800000 ? `${time(n)}.${String(n % 1000).padStart(3, "0")}` : millis;
}

/** @param {Message} m */
function details(m) {
  const { key, value } = m;
  return h("div", { class: "opened" },
    h("div", { class: "stack" },
      m.unreadable && notice("warn", `This entry is shown as it is stored, because ${m.unreadable}.`),
      value?.note && notice("info", value.note),
      key && h("div", null, h("h3", null, "Key"), whole(key), (key.cut || key.note) && h("p", { class: "muted" }, key.note ?? "Only the beginning is shown.")),
      h("div", null, h("h3", null, "Payload"), value ? whole(value) : h("p", { class: "muted" }, "null"),
        value?.cut && h("p", { class: "muted" }, `Only the beginning of its ${bytes(m.size)} is shown.`))),
    h("div", { class: "stack" },
      facts([
        ["Message id", m.id], ["Origin", m.origin], ["Producer", m.producer], ["Sequence id", m.sequence_id],
        ["Published", moment(m.published)], ["Stored here", moment(m.stored)],
        !!m.event_time && ["Event time", moment(m.event_time)], !!m.deliver_at && ["Deliver at", moment(m.deliver_at)],
        ["Schema", m.schema_version ? `${m.schema_type ?? "unknown"}, version ${m.schema_version}` : "none"],
        ["Size", plural(m.size, "byte")],
        !!m.batch && ["Batch", plural(m.batch, "message")], !!m.compression && ["Compression", m.compression],
      ]),
      m.properties.length > 0 && h("div", { class: "properties" }, h("h3", null, "Properties"), facts(m.properties),
        m.properties_cut && h("p", { class: "muted" }, "Only the beginning is shown."))));
}

/** @param {Page} page @param {string} name a plain topic or a partition */
function browser({ query, remember, signal }, name) {
  /** The places of the messages that are unfolded. @type {Set<string>} */
  const unfolded = new Set();
  /** @type {Stretch | undefined} */
  let shown;
  let timer = 0;
  const following = () => query.has("tail");

  /** @param {AbortSignal} current @returns {Promise<Stretch>} */
  async function load(current) {
    clearTimeout(timer);
    const earlier = following() ? shown : undefined;
    const wanted = new URLSearchParams({ count: String(pageSize) });
    const from = earlier?.next ?? query.get("from");
    if (from) wanted.set("from", from);
    if (following() || !from) wanted.set("before", query.get("before") ?? "latest");
    try {
      /** @type {Stretch} */
      const got = await get(`${topicAPI(name)}/browse?${wanted}`, current);
      // If more came than a page holds, the tail skips ahead.
      if (!earlier || got.first !== earlier.next) return (shown = got);
      const messages = [...earlier.messages, ...got.messages].slice(-pageSize);
      return (shown = { ...got, messages, first: messages[0]?.place ?? earlier.first });
    } finally {
      if (following() && !current.aborted) timer = setTimeout(follow, tailEvery);
    }
  }

  function follow() {
    if (signal.aborted || !following()) return;
    if (document.hidden) timer = setTimeout(follow, tailEvery);
    else list.refresh();
  }

  /** @param {{from?: string, before?: string, tail?: string}} to */
  function go(to) {
    remember({ from: "", before: "", tail: "", ...to });
    shown = undefined;
    drawModes();
    list.refresh();
  }

  /** Unfolding a message stops the tail, which would carry it away. @param {Message} m @param {Stretch} stretch */
  function toggle(m, stretch) {
    if (!unfolded.delete(m.place)) unfolded.add(m.place);
    if (following()) go({ before: stretch.next });
    list.redraw();
  }

  /** @param {Stretch} stretch */
  function draw(stretch) {
    const { start, end, first, next, messages } = stretch;
    const rows = (query.has("from") ? messages : messages.toReversed()).map((m) => h("div", { class: "message", "data-key": m.place },
      button([
        h("span", { class: "mono place" }, m.batch && !m.place.includes(":") ? `${m.place}:0` : m.place),
        h("span", { class: "muted when" }, moment(m.published)),
        h("span", { class: "origin" }, m.origin),
        h("span", { class: "mono message-key" }, m.key && glimpse(m.key)),
        h("span", { class: "mono glimpse" }, glimpse(m.value)),
        h("span", { class: "format" }, m.unreadable ? badge("unreadable", "warn") : badge(m.schema_type?.toLowerCase() ?? m.value?.format ?? "null", m.schema_type ? "info" : "plain")),
      ], () => toggle(m, stretch), { class: "line", "aria-expanded": String(unfolded.has(m.place)) }),
      unfolded.has(m.place) && details(m)));
    const none = end === start ? empty("The topic has no messages", following() ? "They will appear here as they come." : "Use the live tail to wait for them.")
      : empty("No messages here", `The topic has offsets ${count(start)} to ${count(end - 1)}.`);
    return card({
      id: "messages", title: end > start && (query.has("from") ? "Oldest first" : "Newest first"),
      note: `The topic has offsets ${count(start)} to ${count(end - 1)}. Times are in your time zone.`,
      actions: [
        button("Older", () => go({ before: first }), { class: "small", disabled: !first.includes(":") && Number(first) <= start }),
        button("Newer", () => go({ from: next }), { class: "small", disabled: following() || parseInt(next) >= end }),
      ],
    }, rows.length === 0 ? none : h("div", { class: "table messages" },
      h("div", { class: "line head", "aria-hidden": "true" }, Object.entries({ place: "Offset", when: "Published", origin: "Origin", "message-key": "Key", glimpse: "Payload", format: "Format" })
        .map(([kind, title]) => h("span", { class: kind }, title))),
      rows));
  }

  const modes = h("div", { class: "row" });
  const drawModes = () => patch(modes,
    button("Latest", () => go({}), { "aria-pressed": String(!["from", "before", "tail"].some((key) => query.has(key))) }),
    button("Oldest", () => go({ from: "oldest" }), { "aria-pressed": String(query.get("from") === "oldest") }),
    button([h("span", { class: "pulse" }), "Live tail"], () => go(following() ? { before: shown?.next } : { tail: "on" }), { "aria-pressed": String(following()) }));

  /** @param {HTMLInputElement} input @param {(value: string) => string} place */
  const jump = (input, place) => h("form", {
    class: "jump",
    onsubmit(/** @type {Event} */ event) {
      event.preventDefault();
      go({ from: place(input.value) });
    },
  }, input, h("button", { type: "submit" }, "Go"));

  const list = live(signal, load, draw, 0);
  drawModes();
  return [
    h("div", { class: "toolbar" }, modes,
      jump(h("input", { name: "offset", required: true, pattern: String.raw`\s*\d[\d,]*(:\d+)?\s*`, placeholder: "Offset", "aria-label": "Offset", title: "An offset, or OFFSET:INDEX in a batch", size: 10 }),
        (text) => text.replace(/[\s,]/g, "")),
      jump(h("input", { name: "time", type: "datetime-local", required: true, step: 1, max: "9999-12-30T00:00", "aria-label": "Publish time", value: time(Date.now() - 60_000).replace(" ", "T") }),
        (text) => new Date(text).toISOString())),
    list,
  ];
}

/** @param {Page} page */
export default function messages(page) {
  const { root, params: { name }, signal } = page;
  const { whole: parent, partition } = parts(name);
  let opened = false;
  root.append(live(signal, (s) => get(topicAPI(parent), s), (/** @type {Topic & {outside?: string, elsewhere?: string}} */ t) => {
    const log = t.partitions && !partition ? `${name}-partition-0` : name;
    const readable = t.consume && !t.outside;
    if (readable && !opened) root.append(...browser(page, log));
    opened ||= readable;
    const chooser = h("label", { class: "row" }, "Partition", h("input", {
      type: "number", name: "partition", min: 0, max: t.partitions - 1, required: true, value: partition ?? 0,
      onchange: (/** @type {{target: HTMLInputElement}} */ { target }) => target.reportValidity() && (location.hash = messagesPage(`${parent}-partition-${target.valueAsNumber}`)),
    }), h("span", { class: "muted" }, `0 to ${count(t.partitions - 1)}`));
    return [
      heading("Messages", {
        trail: [...trailTo(log), [parts(log).local, topicPage(log)]],
        lead: "Looking changes nothing: no subscription is made or moved.", actions: t.partitions > 0 && chooser,
      }),
      !t.consume ? card({}, empty("You may not read this topic", "Its messages need the consume right."))
        : t.outside && card({}, empty("These messages may not enter this node's region", t.outside, h("br"),
          t.elsewhere && /^https?:/.test(t.elsewhere) && h("a", { href: `${t.elsewhere}/console/${messagesPage(name)}` }, "Open them on a node that may have them"))),
    ];
  }, 0));
}
