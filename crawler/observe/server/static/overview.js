// A crawl's first view: how far it is, how fast it goes, and what holds it up.

import { action } from "./aim.js";
import { coverage } from "./calendar.js";
import { bar, chart } from "./charts.js";
import { blank, command, el, heading, legend, part, show, table } from "./dom.js";
import { address, assignments, breakdown, count, dated, duration, many, percent, rate } from "./format.js";
import { Hosts } from "./hosts.js";
import { Letters, openEvidence } from "./letters.js";
import * as why from "./why.js";

const WORKERS_SHOWN = 50;

const outside = (crawl) => crawl.seeds + crawl.broker_backlog;
const parts = (crawl) => [
  ["done", crawl.done], ["skipped", crawl.skipped], ["dead", crawl.dead_in_run], ["leased", crawl.leased],
  ["delayed", crawl.delayed], ["queued", crawl.queued + crawl.following + outside(crawl)],
];

function progress(crawl) {
  const ended = crawl.done + crawl.skipped + crawl.dead_in_run;
  const all = parts(crawl).reduce((sum, [, amount]) => sum + amount, 0);
  const { seconds_left: left, at_least: atLeast } = crawl.history;
  const isMoving = left && ended < all && crawl.workers.length && !crawl.paused;
  // Such a run never met all of its pages, so its jobs are no measure of how far it came.
  const isCut = ended === all && ["failed", "stopped"].includes(crawl.run_verdict);
  return {
    share: isCut ? "" : `${all ? Math.floor((100 * ended) / all) : crawl.run === "finished" ? 100 : 0}%`,
    jobs: isCut ? `It ${crawl.run_verdict} after ${many(ended, "job")}` : `${count(ended)} of ${many(all, "job")}`,
    left: isMoving && `${atLeast ? "at least" : "about"} ${duration(left)} left`,
    bar: bar(isCut ? [[crawl.verdict.level, 1]] : parts(crawl)),
  };
}

export function crawlList(crawls, chosen) {
  return crawls.map((crawl) => {
    const { share, left, bar } = progress(crawl);
    const link = { href: address(crawl.crawl), "data-key": crawl.crawl, "aria-current": crawl === chosen };
    return el("a", link,
      el("span.row", el("strong", el(`i.${crawl.verdict.level}`), crawl.crawl), el("small", share)),
      bar,
      el("small", [crawl.verdict.word, left].filter(Boolean).join(", ")));
  });
}

/** What stands above each of a crawl's views. */
export function title(crawl) {
  const { level, word } = crawl.verdict;
  const given = assignments(crawl.arguments);
  return [
    el("h1", crawl.crawl), el(`span.pill.${level}`, word),
    el("span.arguments", { title: given.join("\n") }, given.join("  ")),
    crawl.paused ? action("Resume", "resume") : action("Pause", "pause"),
  ];
}

function summary(crawl) {
  const { share, jobs, left, bar } = progress(crawl);
  const { level, word, reasons } = crawl.verdict;
  const retries = Object.values(crawl.retries).reduce((sum, n) => sum + n, 0);
  const [oldest, last] = [crawl.oldest_job_seconds, crawl.last_run];
  const notes = {
    done: many(crawl.records, "record"),
    skipped: breakdown(crawl.skips),
    dead: crawl.dead > crawl.dead_in_run && `and ${count(crawl.dead - crawl.dead_in_run)} from earlier runs`,
    leased: crawl.lease_expirations && `${count(crawl.lease_expirations)} expired so far`,
    delayed: retries && `${count(retries)} ${retries === 1 ? "retry" : "retries"} so far`,
    queued: outside(crawl)
      ? `${count(outside(crawl))} ${crawl.broker_backlog ? "on a broker" : "as seeds"}`
      : oldest && `oldest ${duration(oldest)}`,
  };
  const lastRun = last && el("a.quiet", { href: address(crawl.crawl, "runs", { run: last.run }) },
    last.run === crawl.run_id ? `Ended at ${dated(last.ended_at)}` : `The last run: ${last.verdict}`);
  return [
    el(`ul.reasons.${level}`, reasons.map((reason) => el("li", reason)),
      ["No workers", "Unfinished"].includes(word) && el("li", "Start one with ", command(crawl.command))),
    el("p.row.progress", el("span", share && el("b.big", share), el(share ? "span.quiet" : "b", jobs)),
      left ? el("b", left) : lastRun),
    bar,
    el("dl.figures", parts(crawl).map(([name, amount]) =>
      el("div", { "data-figure": name }, el("dt", legend(name, name)), el("dd", count(amount)),
        el("dd.note", notes[name])))),
  ];
}

function rates(crawl, name, names, width) {
  const { pace, points } = crawl.history;
  const now = (one) => legend(one, [el("b", pace ? rate(pace[one]) : "0"), ` ${one}/s`]);
  return [heading(name, names.map(now)), chart(points, names, width)];
}

function workers(crawl) {
  const rows = crawl.workers.slice(0, WORKERS_SHOWN).map((worker) =>
    el("tr", el("td.text", worker.name), el("td", worker.role),
      el("td", worker.pools?.join(", ") || "all"), el("td.number", count(worker.jobs ?? 0))));
  return [
    heading("Workers", `${count(crawl.workers.length)} alive`),
    rows.length ? table("short", ["Worker", "Role", "Pools", ">Jobs"], rows) : blank("No worker is alive."),
  ];
}

function routes(crawl) {
  const rows = crawl.routes.map((route) =>
    el("tr", el("td.text", route.name),
      el(route.state === "ok" ? "td.quiet" : "td.text.worry", route.state, route.reason && `: ${route.reason}`),
      el("td.number", count(route.requests)),
      el("td.number", route.usable_rate != null && percent(route.usable_rate, 1)),
      el("td.number", route.latency_ms != null && `${rate(route.latency_ms)} ms`)));
  return rows.length && [heading("Routes"), table("short", ["Route", "State", ">Requests", ">Usable", ">Latency"], rows)];
}

function queues(crawl) {
  const figure = (amount) => el("td.number", amount != null && count(amount));
  const rows = crawl.queues.map((queue) =>
    el("tr", el("td.text", { title: queue.broker }, queue.queue), el("td.quiet", queue.holds),
      queue.error
        ? el("td.text.worry", { colspan: 3 }, queue.error)
        : [queue.ready ?? queue.lag, queue.unacknowledged, queue.dead].map(figure)));
  return rows.length && [heading("Brokers"), table("short", ["Queue", "Holds", ">Ready", ">Taken", ">Dead"], rows)];
}

export class Overview {
  section = "overview";
  tab = "";
  #day = null;

  constructor(crawl, query, changed) {
    const [hosts, letters] = [new Hosts(crawl, changed), new Letters(crawl, changed)];
    Object.assign(this, { hosts, letters });
    why.forget();
    this.controls = {
      day: (day) => (this.#day = day),
      fold: (failure) => letters.fold(failure),
      older: (failure) => letters.older(failure),
      evidence: (which) => openEvidence(crawl, which),
      host: (text) => hosts.find(text),
      url: (url) => why.lookUp(crawl, url),
    };
  }

  follow(crawl) {
    this.hosts.follow();
    this.letters.follow(crawl);
  }

  acted() {
    return this.hosts.reload();
  }

  draw(crawl) {
    show("summary", summary(crawl));
    const width = Math.max(part("throughput").offsetWidth - 38, 200);
    show("throughput", rates(crawl, "Throughput", ["finished", "failed"], width));
    show("usable", rates(crawl, "Usable records", ["records"], width));
    this.hosts.draw(crawl);
    show("workers", workers(crawl));
    show("routes", routes(crawl));
    show("queues", queues(crawl));
    this.letters.draw(crawl);
    show("calendar", coverage(crawl.days, this.#day));
  }
}
