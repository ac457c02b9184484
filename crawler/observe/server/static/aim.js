// Makes a click do what it was aimed at, on a page that changes by itself.

import { el, part } from "./dom.js";

/** People need this long to see that a button has changed. */
const REACTION_MS = 1000;
const busy = new Set();
let pointer = null;
/** The button that last slid under the pointer. */
let arrival = { subject: null, at: 0 };

addEventListener("pointermove", (event) => {
  pointer = event.pointerType === "touch" ? null : [event.clientX, event.clientY];
});
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

const pointedAt = () => pointer && document.elementFromPoint(...pointer);
const subjectPointedAt = () => pointedAt()?.closest("[data-subject]")?.dataset.subject;

/** Whether the pointer or the keyboard is in a card, whose rows must then keep their places. */
export function isAimedAt(id) {
  return part(id).contains(pointedAt()) || Boolean(part(id).querySelector("button:focus-visible"));
}

/** `rows` in the order of the keys `shown`, followed by the others. */
export function inOrder(rows, shown, keyOf) {
  const place = (row) => (shown.includes(keyOf(row)) ? shown.indexOf(keyOf(row)) : shown.length);
  return rows.toSorted((a, b) => place(a) - place(b));
}

/** Runs `draw`, and keeps the row under the pointer where it is, whatever grows or shrinks above. */
export function steadily(draw) {
  const [anchor, subject] = [pointedAt()?.closest(".steady [data-key], .steady"), subjectPointedAt()];
  const top = anchor?.getBoundingClientRect().top;
  const { style } = part("crawl");
  if (!anchor) style.marginTop = style.minHeight = "";
  else style.minHeight = `${part("crawl").offsetHeight}px`;
  draw();
  if (anchor?.checkVisibility()) {
    const drift = () => anchor.getBoundingClientRect().top - top;
    const margin = parseFloat(style.marginTop) || 0;
    if (Math.abs(drift()) >= 1) {
      style.marginTop = "";
      style.minHeight = `${scrollY + innerHeight + Math.max(drift(), 0) + margin}px`;
      scrollBy(0, drift());
      // The top of the page cannot be scrolled past.
      if (drift() <= -1) style.marginTop = `${-drift()}px`;
    }
  }
  if (subjectPointedAt() !== subject) arrival = { subject: subjectPointedAt(), at: Date.now() };
}

/** A button that changes the crawl. Pause and Resume of one host have the same subject. */
export function action(text, name, details = {}, label = null) {
  const subject = JSON.stringify([name === "replay", details]);
  return el("button", {
    type: "button", "data-action": name, "data-details": JSON.stringify(details),
    "data-subject": subject, "aria-label": label, "aria-disabled": busy.has(subject) && "true",
  }, text);
}

/** Whether the click is the echo of another, or came too soon after the page moved under it. */
export function isStray(event, button) {
  const { subject } = button.dataset;
  if (busy.has(subject) || event.detail > 1) return "repeat";
  const hasJustArrived = subject === arrival.subject && Date.now() - arrival.at < REACTION_MS;
  if (event.detail && hasJustArrived) return busy.size ? "repeat" : "moved";
  return null;
}

/** Keeps the button out of use during `work`, and until its new state can have been seen. */
export async function occupying(button, work, redraw) {
  const { subject } = button.dataset;
  busy.add(subject);
  redraw();
  try {
    await work();
  } finally {
    setTimeout(() => busy.delete(subject) && redraw(), REACTION_MS);
  }
}
