// The runs, and one run's timeline and changes.

import { can, get, post } from "./api.js";
import { changeList } from "./changes.js";
import { button, el, emptyRow, fill, heading, onChange, table, when } from "./dom.js";
import { eventList } from "./events.js";

/**
 * @typedef {{ id: string, agent: string, profile: string, runtime: string, started: string, ended?: string,
 *   command: string[], outcome?: string, exit_code?: number, stdout: string, stderr: string, hosts?: string[],
 *   denials?: { count: number }[] }} Run
 * @typedef {import("./dom.js").View} View
 */

/**
 * @param {URLSearchParams} given
 * @returns {View}
 */
export function runsPage(given) {
  const id = given.get("id");
  if (id) return timeline(id, given.get("path") || "");
  const body = el("tbody");
  const draw = onChange((/** @type {{ runs: Run[], next?: string, skipped: string[] }} */ { runs, next, skipped }) => {
    const more = next && emptyRow("There are older runs; `egressd runs list` has them all.");
    const faults = skipped.map((error) => emptyRow(`Skipped: ${error}`));
    fill(body, ...runs.map(row), ...faults, more, !runs.length && !faults.length && emptyRow("There has been no run."));
  });
  const list = table(["Started", "Outcome", "Agent", "Command", "Hosts", "Refused"], body);
  return { element: el("div", {}, heading("Runs"), list), refresh: async () => draw(await get("runs")) };
}

/** @param {Run} run */
function row(run) {
  const refused = (run.denials || []).reduce((sum, { count }) => sum + count, 0);
  return el(
    "tr",
    {},
    el("td.narrow", {}, when(run.started)),
    el("td.narrow", {}, outcome(run)),
    el("td.name", {}, run.agent),
    el("td.wide", {}, el("a.mono", { href: `#runs?id=${encodeURIComponent(run.id)}` }, run.command.join(" ") || run.id)),
    el("td", {}, run.hosts && run.hosts.length),
    el(refused ? "td.bad" : "td", {}, run.denials && refused),
  );
}

/** @param {Run} run */
function outcome({ outcome: word, exit_code: code }) {
  if (!word) return el("span.pill.hold", {}, "running");
  return el(code === 0 ? "span.pill.allow" : "span.pill.error", {}, word === "exited" ? `exit ${code}` : word);
}

/**
 * @param {string} id
 * @param {string} path If it is not empty, the page has only the changes at or beneath it.
 * @returns {View}
 */
function timeline(id, path) {
  const route = `runs/${encodeURIComponent(id)}`;
  const [summary, output, list] = [el("div"), el("div"), eventList(() => ({ run: id }), "The log has nothing of this run.", true)];
  const changes = changeList(id, path);
  const draw = onChange((/** @type {Run} */ run) => {
    const stop = !run.outcome && can("admin") && button("button.danger", "Stop run", () => post(`${route}/stop`));
    const took = run.ended ? `, for ${((Date.parse(run.ended) - Date.parse(run.started)) / 1000).toFixed(1)} s` : "";
    const facts = el("p", {}, el("strong", {}, run.agent), ` in profile ${run.profile}, under ${run.runtime}, from `, when(run.started), took);
    fill(summary, heading(`Run ${run.id}`, outcome(run), stop), el("section.card.review", {}, facts, el("pre", {}, run.command.join(" "))));
    const streams = [["Output", run.stdout], ["Errors", run.stderr]].filter(([, text]) => text);
    fill(output, ...streams.map(([name, text]) => el("section.card.review", {}, el("h3", {}, name), el("pre", {}, text))));
  });
  const warning = el("p.bad", { hidden: true }, "This record was changed after the run: the audit log vouches for another.");
  let integrity = "running";
  const load = async () => {
    // The check searches the log, so it is not repeated once the run has ended.
    const { integrity: found, ...run } = await get(route, { verify: String(integrity === "running") });
    integrity = found || integrity;
    warning.hidden = integrity !== "changed";
    draw(run);
  };
  const refresh = async () => {
    await Promise.all([load(), list.refresh(), changes.refresh()]);
  };
  return { element: el("div", {}, warning, summary, !path && list.element, !path && output, changes.element), refresh };
}
