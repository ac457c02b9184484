// A crawl's past runs, and what one of them changed.

import { columns } from "./charts.js";
import { blank, control, el, heading, legend, part, show, table } from "./dom.js";
import { fieldList, listingEnd, recordLink, sideBySide } from "./fields.js";
import { address, assignments, breakdown, compact, count, dated, duration, many } from "./format.js";
import { Answer, Listing } from "./server.js";

const LEVELS = { running: "leased", ok: "good", degraded: "warn", stopped: "warn", failed: "bad" };
const CHANGES = ["new", "changed", "gone"];

const pill = (run) => el(`span.pill.${LEVELS[run.verdict]}`, run.verdict);
const known = (amount) => (amount == null ? "" : count(amount));
const TRENDS = [
  ["trend-records", "Records", (run) => run.records.seen, count, compact],
  ["trend-dead", "Dead letters", (run) => run.jobs.dead, count, compact],
  ["trend-seconds", "Duration", (run) => run.seconds, duration, duration],
];

function drawTrends(runs) {
  const ended = runs.filter((run) => run.ended_at).toReversed();
  for (const [id, name, amountOf, written, short] of TRENDS) {
    const values = ended.map((run) => ({
      amount: amountOf(run), tone: LEVELS[run.verdict],
      title: `${dated(run.started_at)}, ${run.verdict}: ${written(amountOf(run))}`,
    }));
    const head = ended.length && heading(name, el("span", "last run ", el("b", written(values.at(-1).amount))));
    const ends = ended.length && [ended[0], ended.at(-1)].map((run) => dated(run.started_at).slice(0, 10));
    // An empty card is hidden, and so has no width.
    if (!part(id).firstChild) show(id, head);
    show(id, head, head && columns(values, short, Math.max(part(id).offsetWidth - 38, 200), ends));
  }
}

function row(run, chosen) {
  const link = { href: address(run.crawl, "runs", { run: run.run }), "aria-current": run === chosen };
  return el("tr", { "data-key": run.run },
    el("td", el("a", link, dated(run.started_at))), el("td", pill(run)),
    [run.records.seen, ...CHANGES.map((name) => run.records[name]), run.jobs.dead].map((amount) =>
      el(amount ? "td.number" : "td.number.quiet", known(amount))),
    el("td.number", run.seconds != null && duration(run.seconds)),
    el("td.quiet", el("span.clamp", run.reasons[0] ?? (run.replay && "A replay of dead letters."))));
}

function about(run) {
  const { jobs, records } = run;
  const figures = [
    ["records", "records", records.seen, records.unchanged != null && `${count(records.unchanged)} unchanged`],
    ["done", "done", jobs.done, `by ${many(run.workers, "worker")}`],
    ["skipped", "skipped", jobs.skipped, breakdown(jobs.skipped_by_reason)],
    ["dead", "dead", jobs.dead, breakdown(jobs.dead_by_class)],
  ];
  return [
    heading([`Run ${run.run} `, pill(run)], dated(run.started_at), run.ended_at && `, ${duration(run.seconds)}`),
    el("p.quiet.text", assignments(run.arguments).join("  ")),
    el(`ul.reasons.${LEVELS[run.verdict]}`, run.reasons.map((reason) => el("li", reason))),
    el("dl.figures", figures.map(([tone, name, amount, note]) =>
      el("div", el("dt", legend(tone, name)), el("dd", count(amount)), el("dd.note", note)))),
  ];
}

function change(crawl, one) {
  return el("li", { "data-key": JSON.stringify([one.key, one.kind]) },
    el("p.row", el("b.text", recordLink(crawl, one)), el("span.quiet.clip", one.source_url)),
    one.change === "changed" ? sideBySide(one.differences) : fieldList(one.fields));
}

export class Runs {
  section = "runs";
  tab = "runs";
  #listing = null;
  /** What `#listing` is of, and the kind of change that the reader chose. */
  #listed;
  #change = null;

  constructor(crawl, query, changed) {
    Object.assign(this, { crawl, query, changed, answer: new Answer(changed) });
    this.controls = { change: (name) => (this.#change = name), more: () => this.#listing.more() };
  }

  /** Choosing another run keeps the table, and so the reader's place in it. */
  navigate(query) {
    [this.query, this.#change] = [query, null];
  }

  follow(crawl) {
    const version = crawl.run_verdict === "running" ? Date.now() : JSON.stringify(crawl.last_run);
    this.answer.follow(version, "runs", { crawl: this.crawl });
  }

  close() {
    this.#listing?.close();
  }

  #changes(run) {
    if (run.ended_at && run.records.new == null) {
      return blank("Its records were not counted. Runs are compared if FLEET_STORE names a database.");
    }
    const name = this.#change ?? ["changed", "gone"].find((one) => run.records[one]) ?? "new";
    const listed = [run.run, run.ended_at, name].join();
    if (listed !== this.#listed) {
      this.close();
      this.#listed = listed;
      this.#listing = run.records[name] !== 0
        && new Listing(this.changed, "changes", { crawl: this.crawl, run: run.run, change: name }) || null;
    }
    const none = `No record is ${name}${run.ended_at ? "" : " so far"}.`;
    const isWhole = this.#listing?.rows.length === run.records[name];
    if (isWhole) this.close();
    return [
      el("div.switch", { role: "group", "aria-label": "Changes" }, CHANGES.map((one) =>
        control("button", "change", one, { "aria-pressed": String(one === name) }, `${known(run.records[one])} ${one}`))),
      el("ul.entries", this.#listing?.rows.map((one) => change(this.crawl, one))),
      this.#listing ? !isWhole && listingEnd(this.#listing, none) : blank(none),
    ];
  }

  draw() {
    const { value, error } = this.answer;
    const runs = value?.runs ?? [];
    const chosen = this.query.run ? runs.find((run) => String(run.run) === this.query.run) : runs[0];
    const titles = ["Started", "Verdict", ">Records", ">New", ">Changed", ">Gone", ">Dead", ">Took", "Why"];
    drawTrends(runs);
    show("run-list", heading("Runs", value && many(runs.length, "run")),
      runs.length
        ? table("runs", titles, runs.map((run) => row(run, chosen)))
        : blank(error || (value ? "This crawl has not run yet." : "Reading...")));
    show("run", chosen
      ? [about(chosen), this.#changes(chosen)]
      : value && this.query.run && blank(`This crawl keeps no run ${this.query.run}.`));
  }
}
