// The answer to "Why this URL?".

import { el, legend, show } from "./dom.js";
import { address, dated, many } from "./format.js";
import { attempts } from "./letters.js";
import { ask } from "./server.js";

const STATES = {
  queued: (job) => (job.held_by ? `It is queued on ${job.host}.` : `It waits its turn on ${job.host}.`),
  delayed: (job) => `It is due again at ${dated(job.due_at)}.`,
  leased: (job) => `The worker ${job.worker} has it.`,
  skipped: (job) => `It was skipped as ${job.reason}.`,
  dead: (job) => `It was given up as ${job.failure}, after ${many(job.attempts, "attempt")}.`,
  following: () => "It waits for the job that has the URL to which it was redirected.",
  purged: (job) => `It was given up as ${job.failure}, and its dead letter was purged.`,
  done: () => "It was crawled.",
  unknown: () => "It was not queued in the current or last run.",
};

function answer(crawl, view) {
  return [
    view.found_as && el("p.text.quiet", `Found without its tracking parameters, as ${view.found_as}`),
    [view, ...(view.others ?? [])].map((job) => [
      el("p", legend(job.state, el("b", `${job.state}:`)), " ", STATES[job.state](job)),
      job.held_by?.map((cause) => el("p.text.worry", cause)),
      job.spilled && el("p", "It waits in the spill queue until Redis has room."),
      job.redirected_to && el("p.text", `It was redirected to ${job.redirected_to}`),
      attempts(job, job.state === "dead" && job.id),
    ]),
    view.records?.map((key) =>
      el("p.text", "Stored under the key ", el("a", { href: address(crawl, "records", { text: key }) }, key))),
    view.quarantined?.map((reason) => el("p.text.worry", `Quarantined: ${reason}`)),
    view.store_error && el("p.quiet", `The store was not asked. ${view.store_error}`),
  ];
}

let latest = 0;

export function forget() {
  latest++;
  show("answer");
}

export async function lookUp(crawl, url) {
  const turn = ++latest;
  show("answer", el("p.quiet", "Looking..."));
  const shown = await ask("why", { crawl, url })
    .then((view) => answer(crawl, view), (error) => el("p.text.worry", error.message));
  if (turn === latest) show("answer", shown);
}
