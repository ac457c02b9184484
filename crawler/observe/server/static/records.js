// What the store holds: the latest records, one record's revisions, and the quarantine.

import { bar } from "./charts.js";
import { blank, el, heading, part, show, table } from "./dom.js";
import { fieldList, listingEnd, recordLink, sideBySide } from "./fields.js";
import { address, count, dated, many, percent } from "./format.js";
import { Answer, Listing, apiUrl } from "./server.js";

const TITLES = ["title", "name", "headline"];
const BRIEF = 40;
/** A field whose fill rate falls by more than this is marked. */
const FALL = 0.05;

const downloads = (query) => [["csv", "CSV"], ["jsonl", "JSON Lines"]].map(([format, name]) =>
  el("a.button", { href: apiUrl("download", { ...query, format }), download: "", "aria-label": `Download ${name}` }, name));

function fillRates({ value, error }) {
  if (!value) return [heading("Fields"), error ? el("p.worry.text", error) : blank("Counting...")];
  const [now, before] = value.runs.map((run) => ({ ...run, filled: new Map(run.filled) }));
  const names = [...new Set([...now.filled.keys(), ...(before?.filled.keys() ?? [])])].sort();
  if (!now.records) return [];
  const filled = (run, name) => run.filled.get(name) ?? 0;
  const rows = names.map((name) => {
    const fell = before?.records && filled(before, name) / before.records - filled(now, name) / now.records > FALL;
    return el("tr", { "data-key": name },
      el("td.text", name),
      el("td", bar([[fell ? "bad" : "done", filled(now, name)], ["queued", now.records - filled(now, name)]])),
      el(fell ? "td.number.fell" : "td.number", percent(filled(now, name), now.records)),
      before && el("td.number.quiet", percent(filled(before, name), before.records)));
  });
  const counted = (run) => `${many(run.records, "record")}${run.whole ? "" : " so far"}`;
  return [
    heading("Fields"),
    table("fill", ["Field", "", now.run ? ">Last run" : ">Filled", ...(before ? [">Before"] : [])], rows),
    el("div.foot", [now, before].map((run, index) => run && el("p",
      run.run ? [index ? "Before: " : "Last run: ", counted(run), ", ", el("span.phrase", dated(run.run))] : counted(run)))),
  ];
}

/** Its title or name if it has one, and then as many of its other fields as fit. */
function recordRow(crawl, record) {
  const fields = record.fields.filter(([, text]) => text && text !== record.key && text !== record.source_url);
  const title = fields.find(([name]) => TITLES.includes(name));
  const brief = (text) => (text.length > BRIEF ? `${text.slice(0, BRIEF)}…` : text);
  return el("li", { "data-key": JSON.stringify([record.key, record.kind]) },
    el("p.row", el("span.clip.name", recordLink(crawl, record), record.gone_at && el("span.pill.idle", "gone")),
      title ? el("b.clip", title[1]) : el("span.clip.quiet", record.source_url !== record.key && record.source_url),
      el("time", dated(record.captured_at))),
    el("p.clamp", fields.filter((field) => field !== title).map(([name, text]) =>
      [el("span.pair", el("span.quiet", name), " ", el("bdi", brief(text))), " "])));
}

/** A view of a listing. It stays as it is while it is read, and is renewed by its tab. */
class ListView {
  constructor(crawl, changed, path, query) {
    Object.assign(this, { crawl, listing: new Listing(changed, path, { ...query, crawl }) });
    this.controls = { more: () => this.listing.more() };
  }

  follow() {}

  close() {
    this.listing.close();
  }
}

export class Records extends ListView {
  section = "records";
  tab = "records";

  constructor(crawl, { text = "" }, changed) {
    super(crawl, changed, "records", text.trim() ? { text } : {});
    this.fields = new Answer(changed);
    part("text").value = text;
    this.controls.text = (wanted) => (location.hash = address(crawl, "records", wanted ? { text: wanted } : {}));
  }

  follow(crawl) {
    const isSettled = crawl.run_verdict !== "running" && this.fields.value?.runs.every((run) => run.whole);
    this.fields.follow(isSettled ? JSON.stringify(crawl.last_run) : Date.now(), "fields", { crawl: this.crawl });
  }

  draw(crawl) {
    const { first, rows, query, next, isLoading } = this.listing;
    const found = `${count(rows.length)}${next || isLoading ? " or more" : ""} of `;
    show("record-note", first && el("span", query.text && found, many(first.total, "record")),
      rows.length && downloads(query));
    show("record-rows", el("ul.entries.listed", rows.map((record) => recordRow(this.crawl, record))),
      listingEnd(this.listing, query.text
        ? `No record has "${query.text}".`
        : `${first?.store} has no records of ${crawl.spider}. Give fleet serve the workers' FLEET_STORE.`));
    show("fill", fillRates(this.fields));
  }
}

export class Record extends ListView {
  section = "plain";
  tab = "records";

  constructor(crawl, { key = "", kind = "" }, changed) {
    super(crawl, changed, "record", { key, kind });
  }

  #facts(record) {
    const run = (id) => id && el("a", { href: address(this.crawl, "runs", { run: id }) }, dated(id));
    const facts = [
      ["From", record.source_url], ["Captured", dated(record.captured_at)], ["Last seen", dated(record.last_seen_at)],
      ["Gone since", record.gone_at && dated(record.gone_at)],
      ["First run", run(record.first_run)], ["Last run", run(record.last_run)],
    ];
    return fieldList(facts.filter(([, fact]) => fact));
  }

  draw() {
    const { rows } = this.listing;
    const [record] = rows;
    if (!record) return show("plain", el("section.card.wide", listingEnd(this.listing)));
    const revisions = rows.map((one) => el("li",
      el("p.row", el("b", `Revision ${one.revision}`), el("time", dated(one.captured_at))),
      one.differences.length ? sideBySide(one.differences) : one !== record && fieldList(one.fields)));
    show("plain",
      el("section.card.wide", { id: "record" },
        heading(el("span.text", record.key, record.gone_at && el("span.pill.idle", "gone")), record.kind),
        fieldList(record.fields), el("hr"), this.#facts(record)),
      el("section.card.wide", { id: "revisions" }, heading("Revisions"),
        record.revision > 1 ? el("ul.entries", revisions) : blank("It has not changed since it was first captured."),
        listingEnd(this.listing)));
  }
}

export class Quarantine extends ListView {
  section = "plain";
  tab = "quarantine";

  constructor(crawl, query, changed) {
    super(crawl, changed, "quarantine", {});
  }

  draw() {
    const { first, rows } = this.listing;
    const reasons = first?.reasons.map(([reason, amount]) =>
      el("tr", el("td.text", reason), el("td.number", count(amount))));
    const entries = rows.map((entry) => el("li", { "data-key": entry.id },
      el("p.row", el("b.text.worry", entry.reason), el("time", dated(entry.captured_at))),
      el("p.text.quiet", entry.source_url), el("pre", entry.item)));
    show("plain",
      rows.length && el("section.card.wide", { id: "reasons" },
        heading("Why items were refused"), table("short", ["Reason", ">Items"], reasons)),
      el("section.card.wide", { id: "quarantine" },
        heading("Quarantine", rows.length && [many(first.total, "item"), downloads({ crawl: this.crawl, what: "quarantine" })]),
        el("ul.entries", entries), listingEnd(this.listing, "No item has been refused.")));
  }
}
