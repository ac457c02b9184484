// Each function turns the server's view of a crawl into one part of the page.

import { DAY_STATES, bar, calendar, chart } from "./charts.js";
import { clock, count, duration, el, many, rate } from "./dom.js";

const WORKERS_SHOWN = 50;

const heading = (title, ...aside) => el("header", el("h2", title), el("div.aside", aside));
const key = (name, text) => el("span.key", el(`i.${name}`), text);
const table = (columns, rows) =>
  el("div.scroll", el("table",
    el("thead", el("tr", columns.map(([tag, text]) => el(tag, text)))), el("tbody", rows)));
const button = (text, action, details = {}) =>
  el("button", { "data-action": action, "data-details": JSON.stringify(details) }, text);

const outside = (crawl) => crawl.seeds + crawl.broker_backlog;

function parts(crawl) {
  return [
    ["done", crawl.done], ["skipped", crawl.skipped], ["dead", crawl.dead_in_run],
    ["leased", crawl.leased], ["delayed", crawl.delayed], ["queued", crawl.queued + outside(crawl)],
  ];
}

function progress(crawl) {
  const ended = crawl.done + crawl.skipped + crawl.dead_in_run;
  const all = parts(crawl).reduce((sum, [, amount]) => sum + amount, 0);
  const { seconds_left: left, at_least: atLeast } = crawl.history;
  const isMoving = left && ended < all && crawl.workers.length && !crawl.paused;
  return {
    share: `${all ? Math.floor((100 * ended) / all) : 0}%`,
    jobs: `${count(ended)} of ${many(all, "job")}`,
    left: isMoving && `${atLeast ? "at least" : "about"} ${duration(left)} left`,
  };
}

export function crawlList(crawls, chosen) {
  return crawls.map((crawl) => {
    const { share, left } = progress(crawl);
    const link = { href: `#${encodeURIComponent(crawl.crawl)}`, "aria-current": crawl === chosen };
    return el("a", link,
      el("span.row", el("strong", el(`i.${crawl.verdict.level}`), crawl.crawl), el("small", share)),
      bar(parts(crawl)),
      el("small", [crawl.verdict.word, left].filter(Boolean).join(", ")));
  });
}

export function summary(crawl) {
  const { share, jobs, left } = progress(crawl);
  const { level, word, reasons } = crawl.verdict;
  const skips = Object.entries(crawl.skips).map(([reason, n]) => `${count(n)} ${reason}`);
  const retries = Object.values(crawl.retries).reduce((sum, n) => sum + n, 0);
  const oldest = crawl.oldest_job_seconds;
  const notes = {
    done: many(crawl.records, "record"),
    skipped: skips.join(", "),
    dead: crawl.dead !== crawl.dead_in_run && `${count(crawl.dead)} kept now`,
    leased: crawl.lease_expirations > 0 && `${count(crawl.lease_expirations)} expired so far`,
    delayed: retries > 0 && `${count(retries)} ${retries === 1 ? "retry" : "retries"} so far`,
    queued: outside(crawl)
      ? `${count(outside(crawl))} ${crawl.broker_backlog ? "on a broker" : "as seeds"}`
      : oldest && `oldest ${duration(oldest)}`,
  };
  const given = Object.entries(crawl.arguments).map(([name, value]) => `${name}=${value}`);
  return [
    el("header",
      el("h1", crawl.crawl), el(`span.pill.${level}`, word),
      el("span.arguments", { title: given.join("\n") }, given.join("  ")),
      crawl.paused ? button("Resume", "resume") : button("Pause", "pause")),
    el(`ul.reasons.${level}`, reasons.map((reason) => el("li", reason))),
    el("p.row", el("span", el("b.big", share), el("span.quiet", jobs)), el("b", left || "")),
    bar(parts(crawl)),
    el("dl", parts(crawl).map(([name, amount]) =>
      el("div", { "data-figure": name }, el("dt", key(name, name)), el("dd", count(amount)),
        el("dd.note", { title: notes[name] || null }, notes[name] || "")))),
  ];
}

export function rates(crawl, title, names, width) {
  const { pace, points } = crawl.history;
  const now = (name) => key(name, [el("b", pace ? rate(pace[name]) : "0"), ` ${name}/s`]);
  return [heading(title, names.map(now)), chart(points, names, width)];
}

export function hosts(crawl) {
  const held = new Map(crawl.held_hosts.map((host) => [host.host, host]));
  for (const [host, why] of Object.entries(crawl.paused_hosts)) {
    held.set(host, { ...held.get(host), host, reason: `paused: ${why}`, paused: true });
  }
  const rows = [...held.values()].sort((a, b) => a.host.localeCompare(b.host)).map((host) =>
    el("tr",
      el("td.text", host.host),
      el(host.reason === "its limits" ? "td.quiet" : "td.text.worry", host.reason),
      el("td.number", host.queued == null ? "" : count(host.queued)),
      el("td.number", host.paused ? "" : duration(host.due_in)),
      el("td.number", host.paused
        ? button("Resume", "resume", { host: host.host })
        : button("Pause", "pause", { host: host.host }))));
  const columns = [["th", "Host"], ["th", "Held by"], ["th.number", "Jobs"], ["th.number", "Next in"], ["th", ""]];
  return [
    heading("Hosts that hold things up", `${many(crawl.ready, "job")} could start now`),
    rows.length ? table(columns, rows) : el("p.blank", "No host is holding anything up."),
  ];
}

export function workers(crawl) {
  const rows = crawl.workers.slice(0, WORKERS_SHOWN).map((worker) =>
    el("tr", el("td.text", worker.name), el("td", worker.role),
      el("td", worker.pools?.join(", ") || "all"), el("td.number", worker.jobs ?? 0)));
  const columns = [["th", "Worker"], ["th", "Role"], ["th", "Pools"], ["th.number", "Jobs"]];
  return [
    heading("Workers", `${count(crawl.workers.length)} alive`),
    rows.length ? table(columns, rows) : el("p.blank", "No worker is alive."),
  ];
}

function attempts(job) {
  return el("ol.attempts", (job.history ?? []).map((attempt) =>
    el("li", el("time", { title: attempt.at }, clock(attempt.at)), el("code", attempt.failure),
      el("span.text", attempt.detail, attempt.evidence && ` (evidence: ${attempt.evidence})`),
      el("span.quiet", attempt.worker))));
}

function letter(one) {
  return el("li",
    el("p.row", el("span.text", one.url || one.detail),
      el("span.aside", many(one.attempts, "attempt"),
        one.url && button("Replay", "replay", { failure: one.failure, url: one.url }))),
    one.history.length ? attempts(one) : el("p.quiet", one.detail));
}

/** `opened` holds the letters of each class that is unfolded. */
export function dead(crawl, opened) {
  const groups = crawl.dead_by_failure.map(([failure, total]) => {
    const letters = opened.get(failure);
    const fold = { "data-fold": failure, "aria-expanded": String(Boolean(letters)) };
    return el("div.group", { "data-failure": failure },
      el("p.row", el("button.fold", fold, el("code", failure), many(total, "letter")),
        button(`Replay ${count(total)}`, "replay", { failure })),
      letters && el("ul.letters", letters.map(letter),
        letters.length < total && el("li.quiet", "For the rest: fleet dead list ", crawl.crawl)));
  });
  return [
    heading("Dead letters", groups.length > 0 && button("Replay all", "replay")),
    groups.length ? groups : el("p.blank", "No job has been given up."),
  ];
}

export function coverage(crawl) {
  if (!crawl.days.length) return [];
  const planned = crawl.days.filter((day) => day.planned);
  const covered = planned.filter((day) => !day.reason).length;
  return [
    heading("Coverage", `${count(covered)} of this run's ${many(planned.length, "day")} covered`),
    calendar(crawl.days),
    el("p.aside", Object.entries(DAY_STATES).map(([name, text]) => key(name, text)),
      key("planned", "this run")),
  ];
}

const STATES = {
  queued: (job) => `It waits its turn on ${job.host}.`,
  delayed: (job) => `It is tried again at ${clock(job.due_at)}.`,
  leased: (job) => `The worker ${job.worker} has it.`,
  skipped: (job) => `It was skipped as ${job.reason}.`,
  dead: (job) => `It was given up as ${job.failure}, after ${many(job.attempts, "attempt")}.`,
  following: () => "It waits for the job that has the URL to which it was redirected.",
  purged: (job) => `It was given up as ${job.failure}, and its dead letter was purged.`,
  done: () => "It was crawled.",
  unknown: () => "It was not queued in the current or last run.",
};

export function answer(view) {
  return [
    [view, ...(view.others ?? [])].map((job) => [
      el("p", key(job.state, el("b", `${job.state}:`)), " ", STATES[job.state](job)),
      job.redirected_to && el("p.text", `It was redirected to ${job.redirected_to}`),
      attempts(job),
    ]),
    view.records?.map((record) => el("p.text", "Stored under the key ", el("code", record))),
    view.quarantined?.map((reason) => el("p.text.worry", `Quarantined: ${reason}`)),
    view.store_error && el("p.quiet", `The store was not asked. ${view.store_error}`),
  ];
}
