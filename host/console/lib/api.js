// Requests to the gateway that served this page.

/** @import { Listing } from "./types.js" */
import { withQuery } from "./address.js";
import { parseKeeping, stringify } from "./json.js";

/** @typedef {"POST" | "PUT" | "DELETE"} Method */

const API = "/api/workspace/firewall/";
export const CSRF_KEY = "callgate-csrf";
export const LARGEST_PAGE = 1000;
/** These hold foreign JSON, and come back as `JsonSource`. */
const EXACT_MEMBERS = ["arguments", "settings", "overrides", "detail"];

const signals = new EventTarget();

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** @param {() => void} listener */
export function onSessionEnded(listener) {
  signals.addEventListener("ended", listener);
}

/**
 * Calls `listener` after each request that may have changed something.
 * @param {() => void} listener
 * @param {AbortSignal} signal
 */
export function onChange(listener, signal) {
  signals.addEventListener("changed", listener, { signal });
}

/**
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body]
 * @param {Record<string, string>} [condition]
 */
export async function request(method, url, body, condition) {
  const headers = new Headers({ ...condition, [CSRF_KEY]: localStorage.getItem(CSRF_KEY) ?? "" });
  if (body !== undefined) headers.set("content-type", "application/json");
  const sent = fetch(url, { method, headers, body: stringify(body) });
  const response = await sent.catch(() => {
    throw new Error("The gateway does not answer.");
  });
  const text = await response.text();
  if (response.ok) return parseKeeping(text || "null", EXACT_MEMBERS);
  if (response.status === 401 && url.startsWith(API)) signals.dispatchEvent(new Event("ended"));
  throw new Refusal(response.status, detailOf(text) ?? `The gateway answered ${response.status}.`);
}

/**
 * @param {string} route
 * @param {Record<string, string | number | null | undefined>} [query]
 */
export function get(route, query = {}) {
  return request("GET", withQuery(API + route, query));
}

/**
 * Every page of a list.
 * @template T
 * @param {string} route
 * @param {Record<string, string>} [query]
 * @returns {Promise<T[]>}
 */
export async function getAll(route, query = {}) {
  /** @type {Listing<T>} */
  let page = { items: [], next: null };
  const items = [];
  do {
    page = await get(route, { ...query, limit: LARGEST_PAGE, cursor: page.next });
    items.push(...page.items);
  } while (page.next);
  return items;
}

/**
 * @param {Method} method
 * @param {string} route
 * @param {unknown} [body]
 * @param {Record<string, string>} [condition]
 */
export async function send(method, route, body, condition) {
  try {
    return await request(method, API + route, body, condition);
  } finally {
    // A refusal can mean that someone else has changed something.
    signals.dispatchEvent(new Event("changed"));
  }
}

/**
 * Changes a server, a skill or a policy, unless someone else has changed it meanwhile.
 * @param {string} version The one that the person saw or began editing from, and never a later one.
 * @param {Method} method
 * @param {string} route
 * @param {unknown} [body]
 */
export function sendBasedOn(version, method, route, body) {
  return send(method, route, body, { "if-match": `"${version}"` });
}

/**
 * A `PUT` that replaces nothing.
 * @param {string} route
 * @param {unknown} body
 */
export function create(route, body) {
  return send("PUT", route, body, { "if-none-match": "*" });
}

/**
 * A template tag that keeps each name within its own segment of a route.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export function route(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/**
 * Whether a change was refused because its subject is gone, or is not as the page showed it.
 * @param {unknown} error
 */
export function isConflict(error) {
  return error instanceof Refusal && [404, 409, 412].includes(error.status);
}

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
}

/**
 * @param {string} problem
 * @returns {string | undefined}
 */
function detailOf(problem) {
  try {
    return JSON.parse(problem).detail;
  } catch {
    // A proxy's error page.
    return undefined;
  }
}
