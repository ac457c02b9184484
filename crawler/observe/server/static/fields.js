// Records' fields, as the views of runs and of records both show them.

import { blank, control, el, table } from "./dom.js";
import { address, dated } from "./format.js";

export const recordLink = (crawl, record) =>
  el("a", { href: address(crawl, "record", { key: record.key, kind: record.kind }) },
    // A record without a key of its own is kept under its content's hash.
    /^[0-9a-f]{64}$/.test(record.key) ? record.key.slice(0, 12) : record.key);

export const value = (text) => text || el("span.quiet", text === "" ? "(empty)" : "(none)");

export const fieldList = (fields) =>
  el("dl.fields", fields.map(([name, text]) => [el("dt.text", name), el("dd.text", value(text))]));

/** Marks the words between the start and the end that the two values share. */
function marked(text, other) {
  if (!text) return value(text);
  const [own, others] = [text, other ?? ""].map((one) => one.split(/(?<=\s)/));
  let [start, end] = [0, 0];
  while (start < own.length && own[start] === others[start]) start++;
  while (start + end < Math.min(own.length, others.length) && own.at(-1 - end) === others.at(-1 - end)) end++;
  const words = (from, to) => own.slice(from, to).join("");
  return [words(0, start), el("mark", words(start, own.length - end)), words(own.length - end)];
}

export const sideBySide = (differences) =>
  table("differences", ["Field", "Before", "After"], differences.map(([name, before, after]) =>
    el("tr", el("td.text.quiet", name),
      el("td.text.before", marked(before, after)), el("td.text.after", marked(after, before)))));

/** What follows a listing's rows: its error, its progress, or the way to more. */
export function listingEnd(listing, whenEmpty) {
  const { error, isLoading, next, query, rows } = listing;
  if (error) return el("p.foot.worry.text", error, " ", control("button.link", "more", "", {}, "Try again"));
  if (!next && !isLoading) return !rows.length && blank(whenEmpty);
  const reached = query.text && next ? `Searching, back to ${dated(JSON.parse(next)[0])}...` : "Reading...";
  return el("p.foot", control("button", "more", "", { "aria-disabled": isLoading && "true" },
    isLoading ? reached : "Show more"));
}
