// The table of a crawl's hosts, with those in trouble first.

import { action, inOrder, isAimedAt } from "./aim.js";
import { blank, el, part, show, table } from "./dom.js";
import { count, duration, many } from "./format.js";
import { Answer } from "./server.js";

function row(host, crawl) {
  const jobs = host.queued + host.delayed + host.leased;
  const isPaused = host.reason.startsWith("paused");
  const failure = host.failure || host.sections.map((one) => `${one.failure} at ${one.section}`).join(", ");
  const held = failure ? `${host.reason} (${failure})` : host.reason;
  const [name, text] = isPaused ? ["resume", "Resume"] : ["pause", "Pause"];
  return el("tr", { "data-key": host.host },
    el("td.clip", { title: host.host }, host.host),
    el(host.in_trouble ? "td.worry" : "td.quiet",
      el("span.clamp", { title: held }, host.reason, failure && [" ", el("span.phrase", `(${failure})`)])),
    el("td.number", count(jobs)),
    el("td.number", jobs && !isPaused && !crawl.paused && (host.due_in ? duration(host.due_in) : "now")),
    el("td.number", action(text, name, { host: host.host }, `${text} ${host.host}`)));
}

export class Hosts {
  #name = "";
  #shown = [];

  constructor(crawl, changed) {
    this.crawl = crawl;
    this.answer = new Answer(changed);
    part("host").value = "";
  }

  #query() {
    const kept = isAimedAt("host-rows") ? this.#shown.map((host) => ["keep", host.host]) : [];
    return [["crawl", this.crawl], ...(this.#name ? [["name", this.#name]] : []), ...kept];
  }

  follow() {
    this.answer.follow(Date.now(), "hosts", this.#query());
  }

  reload() {
    return this.answer.load("hosts", this.#query());
  }

  find(text) {
    const name = URL.parse(text)?.hostname || text.trim();
    if (name !== this.#name) this.#shown = [];
    this.#name = name;
    return this.reload();
  }

  draw(crawl) {
    const { value, error } = this.answer;
    let hosts = value?.hosts ?? this.#shown;
    if (isAimedAt("host-rows")) {
      const names = this.#shown.map((host) => host.host);
      const leaving = this.#shown.filter((old) => !hosts.some((host) => host.host === old.host));
      hosts = inOrder([...hosts, ...leaving], names, (host) => host.host);
    }
    this.#shown = hosts;
    const none = this.#name ? `No host with "${this.#name}" in its name has jobs.` : "No host has jobs waiting.";
    show("host-note", crawl.hosts_in_trouble
      ? el("span.worry", `${count(crawl.hosts_in_trouble)} in trouble`)
      : `${many(crawl.ready, "job")} could start now`);
    show("host-rows",
      hosts.length
        ? table("hosts", ["Host", "Held by", ">Jobs", ">Next", ""], hosts.map((host) => row(host, crawl)))
        : value && blank(none),
      value?.more && el("p.foot", "There are more. Find any host by its name."),
      error && el("p.worry", error));
  }
}
