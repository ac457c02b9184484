// Dead letters by class, each with its attempts and their evidence.

import { action, inOrder, isAimedAt } from "./aim.js";
import { blank, command, control, el, heading, part, show } from "./dom.js";
import { count, dated, many } from "./format.js";
import { Answer, ask } from "./server.js";

const STEP = 50;
const MOST = 1000;

/** With `letter`, an attempt's evidence can be opened. */
export function attempts(job, letter = null) {
  return el("ol.attempts", (job.history ?? []).map((attempt, index) => {
    const isKept = /#\d+$/.test(attempt.evidence);
    return el("li", el("time", { datetime: attempt.at }, dated(attempt.at)), el("code", attempt.failure),
      el("span.text", attempt.detail), el("span.quiet", attempt.worker),
      isKept && letter
        ? control("button.link", "evidence", JSON.stringify({ letter, attempt: index }), {}, "Evidence")
        : attempt.evidence && el("span.quiet.text", `evidence: ${attempt.evidence}`));
  }));
}

export async function openEvidence(crawl, which) {
  const lines = (headers) => headers.map(([name, value]) => `${name}: ${value}\n`).join("");
  show("evidence-text", blank("Reading..."));
  part("evidence").showModal();
  try {
    const found = await ask("evidence", { crawl, ...JSON.parse(which) });
    show("evidence-text",
      el("p.quiet.text", `Captured at ${dated(found.captured_at)}, and kept in ${found.file}`),
      el("h3", "Request"), el("pre", `${found.method} ${found.url}\n`, lines(found.request_headers)),
      el("h3", "Response"), el("pre", `HTTP ${found.status}\n`, lines(found.headers)),
      el("h3", `Body, ${many(found.bytes, "byte")}`, found.cut && ", of which this is the start"),
      el("pre", found.body));
  } catch (error) {
    show("evidence-text", el("p.text.worry", error.message));
  }
}

function letter(one) {
  return el("li", { "data-key": one.id },
    el("p.row", el("span.text", one.url || one.detail),
      el("span.aside", many(one.attempts, "attempt"),
        one.url && action("Replay", "replay", { failure: one.failure, url: one.url }, `Replay ${one.url}`))),
    one.history.length ? attempts(one, one.id) : el("p.quiet", el("time", dated(one.at)), " ", one.detail));
}

export class Letters {
  /** For each class that is unfolded: how many letters are wanted, and the answer. */
  #opened = new Map();
  #order = [];

  constructor(crawl, changed) {
    Object.assign(this, { crawl, changed });
  }

  #query(failure) {
    return { crawl: this.crawl, failure, count: this.#opened.get(failure).wanted };
  }

  fold(failure) {
    if (this.#opened.delete(failure)) return;
    this.#opened.set(failure, { wanted: 0, answer: new Answer(this.changed) });
    return this.older(failure);
  }

  older(failure) {
    const open = this.#opened.get(failure);
    open.wanted += Math.max(STEP, open.wanted);
    return open.answer.load("dead", this.#query(failure));
  }

  /** Letters can be many, so they are read again only when one has died or left. */
  follow(crawl) {
    for (const [failure, total] of crawl.dead_by_failure) {
      const version = [crawl.run_id, crawl.deaths, total].join();
      this.#opened.get(failure)?.answer.follow(version, "dead", this.#query(failure));
    }
  }

  #unfolded(failure, total, crawl) {
    const { wanted, answer: { value, error } } = this.#opened.get(failure);
    if (!value) return error ? el("p.worry", error) : el("p.foot", "Reading...");
    return el("div.letters", el("ul", value.letters.map(letter)),
      total > wanted && el("p.foot", `The newest ${count(value.letters.length)} of ${count(total)}. `,
        wanted < MOST
          ? control("button.link", "older", failure, {}, "Show older ones")
          : ["For all: ", command(`fleet dead list ${crawl.crawl} --class ${failure}`)]));
  }

  draw(crawl) {
    const byName = crawl.dead_by_failure.toSorted(([a], [b]) => a.localeCompare(b));
    const classes = isAimedAt("dead") ? inOrder(byName, this.#order, ([failure]) => failure) : byName;
    this.#order = classes.map(([failure]) => failure);
    const groups = classes.map(([failure, total]) => {
      const isOpen = this.#opened.has(failure);
      return el("div.group", { "data-key": failure, "data-failure": failure },
        el("p.row",
          control("button.fold", "fold", failure, { "aria-expanded": String(isOpen) },
            el("code", failure), many(total, "letter")),
          action(`Replay ${count(total)}`, "replay", { failure })),
        isOpen && this.#unfolded(failure, total, crawl));
    });
    show("dead", heading("Dead letters", groups.length && action("Replay all", "replay")),
      groups.length ? groups : blank("No job has been given up."));
  }
}
