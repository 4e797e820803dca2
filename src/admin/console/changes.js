// What a run changed in the user's folders, as `egressd runs diff` shows it.

import { can, get } from "./api.js";
import { el, fill, onChange } from "./dom.js";

/**
 * @typedef {{ mode: string, size: number }} Side
 * @typedef {{ path: string, before: Side | null, after: Side | null, added: number, removed: number, patch: string,
 *   omitted: string | null, note: string | null }} FileDiff
 * @typedef {{ path: string, created: number, modified: number, deleted: number }} IgnoredFolder
 * @typedef {{ title: string, held: boolean, files: FileDiff[], ignored: IgnoredFolder[], git: string[] }} Section
 * @typedef {{ notes: string[], sections: Section[] }} Diff
 */

/** A diff costs the gateway more than a list does, so it is fetched less often. */
const REFRESH_MS = 5000;
const SYMLINK_MODE = "120000";
/** @type {Record<string, string>} */
const LINE_SHAPES = { "+": "span.added", "-": "span.removed", "@": "span.hunk" };

/**
 * @param {string} id
 * @param {string} path If it is not empty, only the changes at or beneath it are shown.
 * @returns {import("./dom.js").View}
 */
export function changeList(id, path) {
  const element = el("div.changes");
  if (!can("reviewer")) return { element, refresh: async () => {} };

  const draw = onChange((/** @type {Diff} */ { notes, sections }) => {
    const filter = path && el("p", {}, "Only ", el("span.mono", {}, path), ". ", link(id, "", "Show all changes"));
    const remarks = notes.map((note) => el("p.quiet", {}, note));
    const preface = (filter || notes.length > 0) && el("section.card.review", {}, filter, ...remarks);
    fill(element, preface, ...sections.map((section) => sectionCard(id, section)));
  });
  let due = 0;
  const refresh = async () => {
    if (Date.now() < due) return;
    draw(await get(`runs/${encodeURIComponent(id)}/diff`, { paths: path }));
    due = Date.now() + REFRESH_MS;
  };
  return { element, refresh };
}

/**
 * @param {string} id
 * @param {Section} section
 */
function sectionCard(id, { title, held, files, ignored, git }) {
  return el(
    "section.card.review",
    {},
    el("div.spread", {}, el("h3", {}, title), held && el("span.pill.hold", {}, "waits for runs apply")),
    ...files.map((file) => fileBlock(id, file)),
    ...ignored.map(({ path, created, modified, deleted }) =>
      el("p", {}, link(id, path, `${path}/`), ` (ignored): ${created} created, ${modified} modified, ${deleted} deleted`),
    ),
    git.length > 0 && el("pre", {}, git.join("\n")),
  );
}

/**
 * @param {string} id
 * @param {FileDiff} file
 */
function fileBlock(id, file) {
  const counts = file.patch && el("span.mono", {}, el("span.added", {}, `+${file.added}`), " ", el("span.removed", {}, `-${file.removed}`));
  const title = el("div.tools", {}, link(id, file.path, file.path), el("span.pill", {}, describe(file)), counts);
  return el("div.file", {}, title, file.note && el("p.quiet", {}, file.note), file.patch && patchBlock(file.patch));
}

/** @param {FileDiff} file */
function describe({ before, after }) {
  const kind = (after || before)?.mode === SYMLINK_MODE ? " link" : "";
  if (!after) return `deleted${kind}`;
  if (!before) return kind || after.mode === "100644" ? `created${kind}` : `created, mode ${after.mode}`;
  return before.mode === after.mode ? `modified${kind}` : `modified, mode ${before.mode} to ${after.mode}`;
}

/**
 * Neighbouring lines of one kind share an element, so that a long patch stays cheap to draw.
 * @param {string} patch
 */
function patchBlock(patch) {
  /** @type {{ sign: string, lines: string[] }[]} */
  const groups = [];
  for (const line of patch.split("\n").slice(0, -1)) {
    const last = groups[groups.length - 1];
    if (last?.sign === line[0]) last.lines.push(line);
    else groups.push({ sign: line[0], lines: [line] });
  }
  const block = el("pre.patch");
  for (const { sign, lines } of groups) block.append(el(LINE_SHAPES[sign] || "span", {}, lines.join("\n")));
  return block;
}

/**
 * @param {string} id
 * @param {string} path
 * @param {string} words
 */
function link(id, path, words) {
  return el(path ? "a.mono" : "a", { href: `#runs?${new URLSearchParams({ id, path })}` }, words);
}
