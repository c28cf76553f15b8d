import { get } from "../lib/api.js";
import { card, heading, live, notice } from "../lib/ui.js";

/** @param {import("../lib/ui.js").Page} page */
export default function overview({ root, signal }) {
  root.append(heading("Overview"), live(signal, (s) => get("/longhaul/v1/status", s), (status) =>
    card({ title: status.healthy ? "All is well" : "What is wrong" },
      status.conditions.map((/** @type {{problem: string}} */ c) => notice("warn", c.problem)))));
}
