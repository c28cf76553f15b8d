// Keys and payloads. JSON is laid out token by token and never parsed, so its numbers
// keep every digit, and a text that was cut short still shows.

import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{format: "json" | "text" | "hex", text: string, cut?: boolean, note?: string}} Shown */

const tokens = /"(?:[^"\\]|\\.?)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/gs;
const deepest = 32;

/** @param {string} text @param {boolean} indented */
function json(text, indented) {
  let depth = 0;
  const line = () => (indented ? "\n" + "  ".repeat(Math.max(0, Math.min(depth, deepest))) : "");
  const all = text.match(tokens) ?? [];
  return all.map((token, i) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    if (token === ",") return token + (line() || " ");
    if (token === ":") return ": ";
    if (/^[{[]/.test(token)) return token;
    return h("span", { class: all[i + 1] === ":" ? "json-name" : token.startsWith('"') ? "json-string" : "json-literal" }, token);
  });
}

/** @param {string} hex */
const pairs = (hex) => hex.match(/../g) ?? [];

/** Sixteen bytes to a line, with their offset and what is printable of them. @param {string} hex */
const dump = (hex) => (hex.match(/.{1,32}/g) ?? []).map((row, i) => {
  const printable = pairs(row).map((pair) => (pair >= "20" && pair < "7f" ? String.fromCharCode(parseInt(pair, 16)) : ".")).join("");
  return `${(i * 16).toString(16).padStart(4, "0")}  ${pairs(row).join(" ").padEnd(47)}  ${printable}`;
}).join("\n");

/** The beginning, on one line. @param {Shown | null} shown @returns {Child} */
export function glimpse(shown) {
  if (!shown?.text) return h("span", { class: "muted" }, shown ? "empty" : "null");
  const text = shown.text.slice(0, 300);
  if (shown.format === "hex") return h("span", { class: "muted" }, pairs(text).join(" "));
  return shown.format === "json" ? json(text, false) : text;
}

/** All of it. @param {Shown} shown */
export const whole = ({ format, text }) => h("pre", { class: `payload ${format}`, tabindex: 0 }, format === "json" ? json(text, true) : format === "hex" ? dump(text) : text);
