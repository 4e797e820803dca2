// All of one event, with the entry that would have allowed it.

import { blockButton } from "./agents.js";
import { can, get } from "./api.js";
import { button, el, fill, toast, when } from "./dom.js";

/** @typedef {import("./api.js").AuditEvent} AuditEvent */

const LEFT_OUT = ["v", "detail", "evidence", "signature", "follows"];

/**
 * @param {{ host?: string, port?: number, path?: string, server?: string, tool?: string, resource?: string,
 *   prompt?: string, request?: string }} event
 */
export function target({ host, port, path, server, tool, resource, prompt, request }) {
  if (server) return [server, tool || resource || prompt || request].filter(Boolean).join("/");
  return `${host || ""}${host && port && port !== 443 ? `:${port}` : ""}${path || ""}`;
}

/** @param {AuditEvent} event */
export function showDetail(event) {
  const { agent, evidence, run } = event;
  const dialog = /** @type {HTMLDialogElement} */ (el("dialog", { onclose: () => dialog.remove() }));
  const close = () => dialog.close();
  const fields = Object.entries(event).filter(([name]) => !LEFT_OUT.includes(name));
  const clues = (evidence || []).map((clue) => el("li", {}, when(clue.time), " ", el("span.mono", {}, clue.host), " ", clue.reason));
  const itsRun = run && el("a", { href: `#runs?id=${encodeURIComponent(run)}`, onclick: close }, "Its run");
  const content = el(
    "div",
    {},
    el("div.spread", {}, el("h2", {}, event.alert || event.reason || event.event), el("button", { onclick: close }, "Close")),
    el("p.mono", {}, [event.method, target(event)].join(" ").trim()),
    event.detail && el("p", {}, event.detail),
    el("div.tools", {}, itsRun, agent && can("admin") && blockButton(agent, false)),
    evidence && el("section", {}, el("h3", {}, "Evidence"), el("ul", {}, ...clues)),
    event.id && (event.host || event.server) && (event.would_deny || (event.verdict === "deny" && event.reason)) && suggestion(event),
    event.payload_sha256 && can("reviewer") && payload(event),
    el("h3", {}, "Event"),
    el("dl", {}, ...fields.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, typeof value === "string" ? value : JSON.stringify(value))])),
  );
  dialog.onclick = (click) => click.target === dialog ? close() : undefined;
  document.body.append(fill(dialog, content));
  dialog.showModal();
}

/** @param {AuditEvent} event */
function suggestion({ id, time }) {
  const section = el("section.entry");
  get(`events/${id}/entry`, { until: time }).then(
    (/** @type {{ toml: string, remarks: string[] }} */ { toml, remarks }) => {
      const copy = button("button", "Copy", async () => {
        await navigator.clipboard.writeText(toml);
        toast("Copied. Fill in its owner and reason.");
      });
      const title = el("h3", {}, toml ? "The entry that would allow it" : "No new entry would allow it");
      const warning = "A hijacked agent asks too. Add it only if the task needs it.";
      const notes = (toml ? [warning, ...remarks] : remarks).map((note) => el("p.quiet", {}, note));
      fill(section, el("div.spread", {}, title, toml && isSecureContext && copy), toml && el("pre.whole", {}, toml), ...notes);
    },
    (error) => toast(error.message),
  );
  return section;
}

/** @param {AuditEvent} event */
function payload({ id, time }) {
  const section = el("section");
  const show = async () => {
    const { text, truncated } = await get(`events/${id}/payload`, { until: time });
    fill(section, el("h3", {}, "What was sent"), el("pre", {}, text), truncated && el("p.quiet", {}, "There was more than was kept."));
  };
  return fill(section, button("button", "Show what was sent", show));
}
