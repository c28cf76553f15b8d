// The way to the REST API, and who is using it.

/**
 * @typedef {object} Session
 * @property {string[]} methods how one can sign in: "token" or "password"; none while authentication is off
 * @property {boolean} admitted whether the API takes requests from this caller
 * @property {string} [refusal] why it does not take the credentials that were given
 * @property {string} role
 * @property {boolean} superuser true for everyone while authentication is off
 * @property {string[]} tenants those that a role other than a superuser administers
 * @property {string} cluster
 * @property {boolean} demo
 */

const storageKey = "longhaul.authorization";
const patience = 35_000; // A little more than the server gives a request.

/** Who has signed in. It is filled in before any page opens. @type {Session} */
export const session = { methods: [], admitted: false, role: "", superuser: false, tenants: [], cluster: "", demo: false };

/** A refusal with the server's reason. Its status is 0 if the server did not answer. */
export class ApiError extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * A template tag that escapes each value as one part of a URL: path`/links/${name}/pause`.
 * @param {TemplateStringsArray} parts
 * @param {(string | number | boolean)[]} values
 */
export function path(parts, ...values) {
  return parts.reduce((all, part, i) => all + encodeURIComponent(values[i - 1]) + part);
}

/**
 * Sends a request to an address such as "/longhaul/v1/status", and throws an ApiError unless it succeeds.
 * @param {string} method
 * @param {string} address
 * @param {{body?: unknown, signal?: AbortSignal}} [options] the body is sent as JSON
 */
export async function request(method, address, { body, signal } = {}) {
  // The first header keeps the server from making the browser ask for a password.
  const headers = new Headers({ "X-Requested-With": "longhaul-console" });
  const authorization = sessionStorage.getItem(storageKey);
  if (authorization) headers.set("Authorization", authorization);
  if (body !== undefined) headers.set("Content-Type", "application/json");
  let response;
  try {
    response = await fetch(".." + address, {
      method, headers, body: JSON.stringify(body), cache: "no-store", redirect: "error",
      signal: AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]),
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError(0, `${location.host} does not answer`);
  }
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw new ApiError(response.status, refusal.detail ?? refusal.reason ?? `${response.status} ${response.statusText}`);
}

/**
 * As request, but returns the reply's JSON, or null if there is none.
 * @param {string} method
 * @param {string} address
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export async function send(method, address, body, signal) {
  const text = await (await request(method, address, { body, signal })).text().catch(() => {
    throw new ApiError(0, `${location.host} broke off its answer`);
  });
  return text === "" ? null : JSON.parse(text);
}

/** @param {string} address @param {AbortSignal} [signal] */
export const get = (address, signal) => send("GET", address, undefined, signal);

export async function loadSession() {
  const response = await request("GET", "/longhaul/v1/session");
  Object.assign(session, { refusal: "" }, await response.json(), { demo: response.headers.has("Longhaul-Demo") });
}

/**
 * Keeps the value of the Authorization header until the tab closes, or forgets it.
 * @param {string | null} value
 */
export function setAuthorization(value) {
  if (value === null) sessionStorage.removeItem(storageKey);
  else sessionStorage.setItem(storageKey, value);
}

export const hasAuthorization = () => sessionStorage.getItem(storageKey) !== null;
