// A live list of events: the traffic, the alerts, or one run's timeline.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { showDetail, target } from "./detail.js";
import { button, el, emptyRow, fill, heading, search, select, size, table, when } from "./dom.js";

/**
 * @typedef {import("./api.js").AuditEvent} AuditEvent
 * @typedef {import("./dom.js").View} View
 */

const PAGE = 200;
const MOST_SHOWN = 1000;
/** Another process may write an event a little after one with a later time. */
const OVERLAP_MS = 3000;

/** @param {URLSearchParams} given */
export function trafficPage(given) {
  const [text, agent] = [search("Host, path, tool or any text"), search("Agent")];
  const verdict = select("Verdict", [["", "Any verdict"], ["deny", "Blocked"], ["allow", "Allowed"], ["hold", "Held"], ["error", "Failed"]]);
  const live = /** @type {HTMLInputElement} */ (el("input", { type: "checkbox", checked: true }));
  agent.value = given.get("agent") || "";
  const filters = () => ({ text: text.value.trim(), agent: agent.value.trim(), verdict: verdict.value });
  const [figures, list] = [chart(), eventList(filters, "Nothing matches yet.")];
  [text, agent, verdict].forEach((input) => input.addEventListener("input", list.refresh));
  const top = heading("Traffic", text, agent, verdict, el("label", {}, live, "Live"));
  const refresh = async () => {
    if (live.checked) await Promise.all([figures.refresh(), list.refresh()]);
  };
  return { element: el("div", {}, top, figures.element, list.element), refresh };
}

export function alertsPage() {
  const list = eventList(() => ({ event: "alert" }), "No alert has been raised.");
  return { element: el("div", {}, heading("Alerts"), list.element), refresh: list.refresh };
}

/**
 * @param {() => import("./api.js").Parameters} filters
 * @param {string} ifEmpty
 * @param {boolean} [isOldestFirst]
 * @returns {View}
 */
export function eventList(filters, ifEmpty, isOldestFirst = false) {
  /** What is known under one set of filters. `next` is where older events begin. */
  const blank = () => ({ key: JSON.stringify(filters()), events: /** @type {AuditEvent[]} */ ([]), next: "", since: "" });
  let known = blank();
  const body = el("tbody");
  const older = button("button.older", "Look further back", () => load({ until: known.next }));
  older.hidden = true;

  /** @param {{ since?: string, until?: string }} span */
  async function load(span) {
    const asked = known;
    const page = await get("events", { ...filters(), ...span, limit: String(PAGE) });
    if (asked !== known) return;
    // More has come than one page holds, so what was known no longer adjoins it.
    if (span.since && page.next) known.events = [];
    if (!span.since || page.next) known.next = page.next;
    const hashes = new Set(known.events.map((event) => event.hash));
    const news = page.events.filter((/** @type {AuditEvent} */ event) => !hashes.has(event.hash));
    known.events = [...known.events, ...news].sort((one, other) => other.time.localeCompare(one.time));
    if (span.since && known.events.length > MOST_SHOWN && news.length) known.next = known.events.splice(MOST_SHOWN)[0].time;
    if (!span.until) known.since = new Date(Date.parse(page.now) - OVERLAP_MS).toISOString();
    if (news.length || !span.since) draw();
  }

  function draw() {
    const rows = merged(known.events).map(row);
    fill(body, ...(isOldestFirst ? rows.reverse() : rows), !rows.length && emptyRow(known.next ? "Still searching the log…" : ifEmpty));
    older.hidden = !known.next;
  }

  async function refresh() {
    if (known.key !== blank().key) known = blank();
    await load({ since: known.since });
    // A search of a long log stops early, so it goes on with each refresh until it has a page or reaches the beginning.
    if (known.next && known.events.length < PAGE) await load({ until: known.next });
  }
  return { element: el("div", {}, table(["Time", "Verdict", "Agent", "What", "Result"], body), older), refresh };
}

/**
 * One row for an exchange: its `done` says all that its decision did, and one that is held must not look allowed. An
 * inspected CONNECT says nothing that its requests do not.
 * @param {(AuditEvent & { mode?: string })[]} events
 */
function merged(events) {
  const done = new Set(events.filter(({ event }) => event === "done" || event === "review").map((event) => event.id));
  return events.filter(({ event, id, mode, verdict }) => {
    const isRepeated = ["connect", "request", "dns", "tool"].includes(event) && done.has(id);
    return event !== "checkpoint" && !isRepeated && !(mode === "inspect" && verdict === "allow");
  });
}

/** @param {AuditEvent} event */
function row(event) {
  const { alert, verdict, reason, status, count } = event;
  const kind = alert || event.action || event.method || event.qtype || event.change || event.event.replace("done", "tunnel");
  const pill = el(`span.pill.${event.severity || verdict}`, {}, event.severity || verdict || event.event.replace("_", " "));
  const traffic = event.event === "done" && `↑ ${size(event.bytes_out || 0)}  ↓ ${size(event.bytes_in || 0)}  ${event.ms} ms`;
  const words = reason || (event.would_deny && `would be ${event.would_deny}`) || (event.actor && `by ${event.actor}`);
  const result = words || event.detail || event.outcome || [status, traffic].filter(Boolean).join("  ");
  const open = () => showDetail(event);
  const onkeyup = (/** @type {KeyboardEvent} */ press) => press.key === "Enter" && open();
  return el(
    "tr.opens",
    { onclick: open, onkeyup, tabIndex: 0 },
    el("td.narrow", {}, when(event.time)),
    el("td.narrow", {}, pill),
    el("td.name", {}, event.agent),
    el("td.wide", {}, el("span.kind", {}, kind), el("span.mono", {}, target(event))),
    el(reason ? "td.result.bad" : "td.result", {}, result, count && ` × ${count}`),
  );
}
