// What each profile can reach, who answers for it, and whether it is still used.

import { get } from "./api.js";
import { el, emptyRow, fill, heading, onChange, search, table, when } from "./dom.js";

/**
 * @typedef {{ profile: string, kind: string, host?: string, rule: string, unusual: string, owner?: string,
 *   reason: string, source: string, expires?: string, last_used?: string }} Entry
 */

const SOON_MS = 14 * 24 * 3600 * 1000;

/** @returns {import("./dom.js").View} */
export function allowlistPage() {
  const [body, text] = [el("tbody"), search("Host, tool, owner or reason")];
  const draw = onChange((/** @type {{ entries: Entry[], total: number, complete: boolean }} */ { entries, total, complete }) => {
    const more = total > entries.length && emptyRow(`${total - entries.length} more; search for a host.`);
    fill(body, ...entries.map((entry) => row(entry, complete)), more, !total && emptyRow("There is no such entry."));
  });
  const refresh = async () => draw(await get("allowlist", { text: text.value.trim(), limit: "500" }));
  text.oninput = refresh;
  const list = table(["Entry", "Profile", "Owner and reason", "Last used", "Expires"], body);
  return { element: el("div", {}, heading("Allowlist", text), list), refresh };
}

/**
 * @param {Entry} entry
 * @param {boolean} isComplete
 */
function row({ profile, kind, host, rule, unusual, owner, reason, source, expires, last_used: lastUsed }, isComplete) {
  const left = expires ? Date.parse(expires) - Date.now() : Infinity;
  const pill = left < 0 ? "span.pill.deny" : left < SOON_MS ? "span.pill.hold" : "span";
  const unused = kind !== "deny" && el("span.quiet", {}, isComplete ? "never" : "…");
  return el(
    "tr.tall",
    { title: source },
    el("td", {}, kind === "deny" && el("span.pill.deny", {}, "deny"), " ", el("span.mono", {}, host || rule), el("div.quiet", {}, unusual)),
    el("td", {}, profile),
    el("td", {}, owner, el("div.quiet", {}, reason)),
    el("td.narrow", {}, lastUsed ? when(lastUsed) : unused),
    el("td.narrow", {}, expires && el(pill, {}, expires.slice(0, 10))),
  );
}
