// The names of topics and namespaces, and the addresses that they lead to.

import { path, session } from "./api.js";

/** @param {string} name a full topic name */
export function parts(name) {
  const [, domain = "persistent", tenant = "", ns = "", local = name] = /^([a-z-]+):\/\/([^/]*)\/([^/]*)\/(.*)$/s.exec(name) ?? [];
  const [, base, partition] = /^(.+)-partition-(0|[1-9]\d*)$/s.exec(local) ?? [];
  const namespace = `${tenant}/${ns}`;
  return {
    domain, tenant, namespace, local, partition,
    /** The partitioned topic that it is a partition of, or else itself. */
    whole: base ? `${domain}://${namespace}/${base}` : name,
    /** What stands for it in the paths of the REST API. */
    path: path`/${domain}/${tenant}/${ns}/${local}`,
  };
}

/** @param {string} name */
export const topicAPI = (name) => "/longhaul/v1/topics" + parts(name).path;
/** @param {string} name */
export const topicPage = (name) => path`#/topic/${name}`;
/** @param {string} name */
export const messagesPage = (name) => path`#/messages/${name}`;
/** @param {string} namespace */
export const namespacePage = (namespace) => path`#/namespace/${namespace}`;
/** @param {string} namespace */
export const topicsPage = (namespace) => path`#/topics?namespace=${namespace}`;

/** @param {string} tenant */
export const administers = (tenant) => session.superuser || session.tenants.includes(tenant);

/** The pages above a topic's. @param {string} name @returns {[string, string][]} */
export function trailTo(name) {
  const { namespace, whole } = parts(name);
  /** @type {[string, string][]} */
  const trail = [["Topics", "#/topics"], [namespace, topicsPage(namespace)]];
  return whole === name ? trail : [...trail, [parts(whole).local, topicPage(whole)]];
}
