// The console's pages, and its menu.

/** @import { Page } from "./lib/ui.js" */
/**
 * @typedef {object} Route
 * @property {string} path what follows # in the address; a part that starts with a colon is a parameter
 * @property {string} section the entry of the menu that it belongs to
 * @property {() => Promise<{default: (page: Page) => void}>} load
 */

/** @type {Route[]} */
export const routes = [
  { path: "/overview", section: "overview", load: () => import("./pages/overview.js") },
  { path: "/links", section: "links", load: () => import("./pages/links.js") },
  { path: "/namespaces", section: "namespaces", load: () => import("./pages/namespaces.js") },
  { path: "/namespace/:name", section: "namespaces", load: () => import("./pages/namespace.js") },
  { path: "/topics", section: "topics", load: () => import("./pages/topics.js") },
  { path: "/topic/:name", section: "topics", load: () => import("./pages/topic.js") },
  { path: "/messages/:name", section: "topics", load: () => import("./pages/messages.js") },
  { path: "/nodes", section: "nodes", load: () => import("./pages/nodes.js") },
  { path: "/scheduler", section: "scheduler", load: () => import("./pages/scheduler.js") },
];

/**
 * The menu. An entry leads to #/ and its id, and its icon is a path on a grid of 24.
 * @type {{id: string, title: string, superuser?: boolean, icon: string}[]}
 */
export const sections = [
  { id: "overview", title: "Overview", superuser: true, icon: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M3 12h18M12 3c-5 5-5 13 0 18c5-5 5-13 0-18" },
  { id: "links", title: "Links", superuser: true, icon: "M4 8h15M15 4l4 4l-4 4M20 16H5M9 12l-4 4l4 4" },
  { id: "namespaces", title: "Namespaces", icon: "M3 7a2 2 0 0 1 2-2h4l2 3h8a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2z" },
  { id: "topics", title: "Topics", icon: "M12 3l9 5l-9 5l-9-5zM3 12.5l9 5l9-5M3 17l9 5l9-5" },
  { id: "nodes", title: "Nodes", superuser: true, icon: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.1M8 16.5h.1" },
  { id: "scheduler", title: "Scheduler", superuser: true, icon: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M16 8l-2.5 5.5L8 16l2.5-5.5z" },
];
