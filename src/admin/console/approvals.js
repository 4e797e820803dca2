// The requests that wait for a person.

import { can, get, post } from "./api.js";
import { target } from "./detail.js";
import { button, el, heading, select, size, toast, when } from "./dom.js";

/**
 * @typedef {{ id: string, time: string, agent: string, profile: string, method: string, host: string, port: number,
 *   path: string, causes: string[], findings: { kind: string, name?: string, in: string }[], size: number,
 *   preview: string, truncated: boolean, answer?: unknown, server?: string, tool?: string }} Review
 */

/** @type {Record<string, string>} */
const CAUSES = { review: "its entry asks for review", on_secret: "it has a secret", after_sensitive: "its run has read a sensitive file" };
const SPANS = [["", "This request"], ["15m", "Any body or query sent there, for 15 minutes"], ["1h", "Any body or query sent there, for an hour"]];

/**
 * @param {boolean} [hasPreviews] Getting a preview is logged, so only the page that shows them asks for them.
 * @returns {Promise<Review[]>}
 */
export async function waiting(hasPreviews = false) {
  return (await get("reviews", { previews: String(hasPreviews) })).reviews.filter((/** @type {Review} */ review) => !review.answer);
}

/**
 * A card stays where it is once it is answered, so that no other slides under a pointer on its way to Approve.
 * @returns {import("./dom.js").View}
 */
export function approvalsPage() {
  const none = el("div.card.empty", { hidden: true }, "No request is waiting.");
  const element = el("div", {}, heading("Approvals"), none);
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  const refresh = async () => {
    const reviews = await waiting(true);
    for (const review of reviews.filter(({ id }) => !cards.has(id))) cards.set(review.id, element.appendChild(card(review)));
    cards.forEach((shown, id) => shown.toggleAttribute("inert", !reviews.some((review) => review.id === id)));
    none.hidden = cards.size > 0;
  };
  return { element, refresh };
}

/** @param {Review} review */
function card(review) {
  const span = select("What the answer covers", SPANS);
  const answer = (/** @type {string} */ word) => async () => {
    await post(`reviews/${review.id}/${word}`, { for: span.value });
    element.toggleAttribute("inert", true);
    toast(word === "approve" ? "Approved." : "Denied.");
  };
  const causes = review.causes.map((cause) => CAUSES[cause] || cause).join(", and ");
  const findings = review.findings.map((found) => el("span.pill.deny", {}, `${found.name || found.kind} in its ${found.in}`));
  /** @type {HTMLElement} */
  const element = el(
    "section.card.review",
    {},
    el("div.spread", {}, el("h2.mono", {}, `${review.method} ${target(review)}`), when(review.time)),
    el("p", {}, "From ", el("strong", {}, review.agent), ` in profile ${review.profile}, with a body of ${size(review.size)}. It waits because ${causes}.`),
    el("div.tools", {}, ...findings),
    review.preview && el("pre", {}, review.preview),
    review.truncated && el("p.bad", {}, "There is more, which this preview does not show."),
    can("reviewer") && el("div.tools", {}, button("button.primary", "Approve", answer("approve")), button("button.danger", "Deny", answer("deny")), span),
  );
  return element;
}
