// Calls the gateway. The token lives in this tab alone, and is sent only when a script here says so.

/**
 * @typedef {{ name: string, role: string, node: string }} Login
 * @typedef {{ time: string, event: string, hash: string, id?: string, verdict?: string, reason?: string,
 *   would_deny?: string, agent?: string, run?: string, host?: string, port?: number, method?: string, path?: string,
 *   qtype?: string, status?: number, bytes_out?: number, bytes_in?: number, ms?: number, count?: number,
 *   detail?: string, alert?: string, severity?: string, action?: string, actor?: string, change?: string,
 *   outcome?: string, payload_sha256?: string, server?: string,
 *   evidence?: { time: string, host?: string, reason?: string }[] }} AuditEvent
 * @typedef {Record<string, string | undefined>} Parameters
 */

const ROLES = ["viewer", "reviewer", "admin"];

export const session = { name: "", role: "", node: "" };

/** @param {string} role */
export function can(role) {
  return ROLES.indexOf(session.role) >= ROLES.indexOf(role);
}

/** @param {string} token */
export async function logIn(token) {
  sessionStorage.setItem("token", token.trim());
  Object.assign(session, await post("login"));
}

export async function resume() {
  if (sessionStorage.getItem("token")) Object.assign(session, await get("login"));
}

export function logOut() {
  sessionStorage.removeItem("token");
  location.reload();
}

/**
 * @param {string} route
 * @param {Parameters} [parameters]
 */
export function get(route, parameters = {}) {
  const given = Object.entries(parameters).map(([name, value]) => [name, value || ""]);
  return call(`${route}?${new URLSearchParams(given)}`, {});
}

/**
 * @param {string} route
 * @param {Parameters} [parameters]
 */
export function post(route, parameters = {}) {
  return call(route, { method: "POST", body: JSON.stringify(parameters) });
}

/**
 * @param {string} route
 * @param {RequestInit} request
 * @returns {Promise<any>}
 */
async function call(route, request) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`../api/v1/${route}`, { ...request, headers }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.status === 401 && session.name) logOut();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}
