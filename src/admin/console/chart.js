// Allowed and blocked over time.

import { get } from "./api.js";
import { el, fill, onChange, select } from "./dom.js";

/** @typedef {{ time: string, allowed: number, denied: number, alerts: number }} Bucket */

const SPANS = [["1h", "Last hour"], ["6h", "Last 6 hours"], ["24h", "Last day"], ["7d", "Last week"]];

/** @returns {import("./dom.js").View} */
export function chart() {
  const [totals, bars, axis] = [el("div.totals"), el("div.bars"), el("div.axis")];
  const span = select("Span", SPANS);
  const draw = onChange((/** @type {{ buckets: Bucket[], complete: boolean }} */ { buckets, complete }) => {
    const most = Math.max(1, ...buckets.map((bucket) => bucket.allowed + bucket.denied));
    const kinds = /** @type {const} */ (["allowed", "denied", "alerts"]);
    const sums = kinds.map((kind) => {
      const sum = buckets.reduce((total, bucket) => total + bucket[kind], 0);
      return el(`div.total.${kind}`, {}, el("strong", {}, sum.toLocaleString()), kind === "denied" ? "blocked" : kind);
    });
    fill(totals, ...sums, !complete && el("span.quiet", {}, "Still counting…"));
    fill(bars, ...buckets.map((bucket) => bar(bucket, most)));
    fill(axis, ...[0, 15, 30, 45].map((index) => el("span", {}, label(buckets[index].time, span.value))));
  });
  const refresh = async () => draw(await get("chart", { span: span.value }));
  span.onchange = refresh;
  return { element: el("section.card.chart", {}, el("div.spread", {}, totals, span), bars, axis), refresh };
}

/**
 * @param {Bucket} bucket
 * @param {number} most
 */
function bar({ time, allowed, denied, alerts }, most) {
  const parts = Object.entries({ denied, allowed }).filter(([, count]) => count).map(([kind, count]) => {
    const part = el(`div.${kind}`);
    part.style.height = `${(100 * count) / most}%`;
    return part;
  });
  const title = `${new Date(time).toLocaleString("sv")}: ${allowed} allowed, ${denied} blocked, ${alerts} alerts`;
  return el("div.bar", { title }, alerts > 0 && el("div.alerts"), ...parts);
}

/**
 * @param {string} time
 * @param {string} span
 */
function label(time, span) {
  return new Date(time).toLocaleString("sv").slice(span === "7d" ? 5 : 11, 16);
}
