// The frame around the pages, and the router.

import { hasAuthorization, loadSession, reasonOf, session, setAuthorization } from "./lib/api.js";
import { clusterSwitch } from "./lib/demo.js";
import { h, svg } from "./lib/dom.js";
import { button, empty } from "./lib/ui.js";
import { routes, sections } from "./routes.js";
import { signIn } from "./signin.js";

const themeKey = "longhaul.theme";
const main = h("main", { id: "page", tabindex: -1 });
let frame = new AbortController();
let visit = new AbortController();

/** @param {string} d */
const icon = (d) => svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d }));

const menu = () => sections.filter((s) => session.superuser || !s.superuser);

/** Changes to the other theme. Coming back to the system's follows the system again. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem(themeKey, (document.documentElement.dataset.theme = next === system ? "" : next));
}

function signOut() {
  setAuthorization(null);
  start();
}

function drawFrame() {
  document.body.replaceChildren(
    button("Skip to the page", () => main.focus(), { class: "skip" }),
    h("aside", { class: "side" },
      h("a", { class: "brand", href: "#/" }, h("img", { src: "logo.svg", alt: "" }), "Longhaul"),
      h("div", { id: "cluster" }, session.demo ? clusterSwitch(frame.signal) : h("strong", null, session.cluster)),
      h("nav", { "aria-label": "Pages" }, menu().map((s) => h("a", { href: `#/${s.id}`, "data-section": s.id }, icon(s.icon), s.title))),
      h("footer", null,
        session.role && h("span", { class: "role", title: "Your role" }, session.role),
        hasAuthorization() ? button("Sign out", signOut, { class: "small" })
          : session.methods.length > 0 && button("Sign in", askForCredentials, { class: "small" }),
        button(icon("M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5z"), switchTheme,
          { class: "quiet small", id: "theme", "aria-label": "Switch between light and dark", title: "Light or dark" }))),
    main,
    h("div", { id: "toasts" }));
}

/** Returns the parameters if the address fits the pattern. @param {string} pattern @param {string} address */
function match(pattern, address) {
  const wanted = pattern.split("/");
  const given = address.split("/");
  if (wanted.length !== given.length || wanted.some((part, i) => !part.startsWith(":") && part !== given[i])) return undefined;
  try {
    return Object.fromEntries(wanted.flatMap((part, i) => (part.startsWith(":") ? [[part.slice(1), decodeURIComponent(given[i])]] : [])));
  } catch {
    return undefined; // It has a stray percent sign.
  }
}

async function open() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [, typed, search] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const address = typed.length > 1 ? typed : `/${menu()[0].id}`;
  const route = routes.find((r) => match(r.path, address));
  const section = sections.find((s) => s.id === route?.section);
  const root = h("div", { class: "stack" });
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const entry of document.querySelectorAll(".side nav a")) {
    entry.ariaCurrent = entry.getAttribute("data-section") === section?.id ? "page" : null;
  }
  document.title = [section?.title, session.cluster, "Longhaul"].filter(Boolean).join(" · ");
  main.replaceChildren(root);
  scrollTo(0, 0);

  const home = h("a", { href: "#/" }, "Go to the first page");
  if (!route || !section) return root.append(empty("There is no such page", home));
  if (!menu().includes(section)) return root.append(empty("This page is for superusers", home));
  const page = await route.load().catch(() => undefined);
  if (signal.aborted) return;
  if (!page) return root.append(unreachable(`${location.host} does not answer`));
  const query = new URLSearchParams(search);
  page.default({
    root, query, signal, params: match(route.path, address) ?? {},
    remember(values) {
      for (const [name, value] of Object.entries(values)) value === "" ? query.delete(name) : query.set(name, value);
      if (!signal.aborted) history.replaceState(null, "", `#${address}${query.size > 0 ? "?" : ""}${query}`);
    },
  });
}

/** @param {string} reason */
const unreachable = (reason) => empty("The console cannot reach its node", reason, h("br"), button("Try again", () => location.reload()));

function leave() {
  frame.abort();
  visit.abort();
  frame = new AbortController();
}

function askForCredentials() {
  leave();
  setAuthorization(null);
  signIn(start);
}

async function start() {
  leave();
  const { signal } = frame;
  try {
    await loadSession();
  } catch (error) {
    return document.body.replaceChildren(h("main", { class: "door" }, unreachable(reasonOf(error))));
  }
  if (!session.admitted) return askForCredentials();
  drawFrame();
  addEventListener("hashchange", () => {
    main.focus({ preventScroll: true });
    open();
  }, { signal });
  // The credentials may have expired, or the anonymous role may have asked for too much.
  addEventListener("unauthorized", () => loadSession().then(() => session.admitted || signal.aborted || askForCredentials(), () => {}), { signal });
  open();
}

document.documentElement.dataset.theme = localStorage.getItem(themeKey) ?? "";
start();
