// Keeps the page up to date, and carries out what its buttons ask.

import { clock, el, many, show } from "./dom.js";
import * as panels from "./panels.js";

const REFRESH_MS = 2000;
const part = (id) => document.getElementById(id);
const opened = new Map();
let crawls = [];
let chosen = null;
let updatedAt = null;
let latestRefresh = 0;
let noticeTimer;

async function ask(path, query = {}, body = null) {
  // Not from the page's own address, which may hold a password that fetch() would refuse.
  const url = new URL(`api/${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const write = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, body ? { ...write, body: JSON.stringify(body) } : {
    signal: AbortSignal.timeout(60000),
  }).catch(() => Promise.reject(new Error("fleet serve does not answer.")));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function render() {
  const named = (name) => crawls.find((crawl) => `#${encodeURIComponent(crawl.crawl)}` === name);
  const before = chosen?.crawl;
  chosen = named(location.hash) ?? crawls.find((crawl) => crawl.crawl === before)
    ?? crawls.find((crawl) => crawl.workers.length) ?? crawls[0];
  if (chosen?.crawl !== before) {
    opened.clear();
    show("answer");
  }
  part("empty").hidden = Boolean(chosen) || !updatedAt;
  part("crawl").hidden = !chosen;
  show("crawls", panels.crawlList(crawls, chosen));
  if (!chosen) return;
  document.title = `${chosen.crawl}: ${chosen.verdict.word} | scrapy-fleet`;
  const width = Math.max(part("throughput").clientWidth - 36, 200);
  show("summary", panels.summary(chosen));
  show("throughput", panels.rates(chosen, "Throughput", ["finished", "failed"], width));
  show("records", panels.rates(chosen, "Usable records", ["records"], width));
  show("hosts", panels.hosts(chosen));
  show("workers", panels.workers(chosen));
  show("dead", panels.dead(chosen, opened));
  show("calendar", panels.coverage(chosen));
}

async function unfold(failure) {
  const { crawl } = chosen;
  const { letters } = await ask("dead", { crawl, failure });
  if (chosen?.crawl === crawl) opened.set(failure, letters);
}

async function refresh() {
  const turn = ++latestRefresh;
  try {
    const reply = await ask("crawls");
    if (turn !== latestRefresh) return;
    const before = new Map(chosen?.dead_by_failure);
    [crawls, updatedAt] = [reply.crawls, Date.now()];
    render();
    // Letters can be many, so they are read again only when their count changes.
    for (const [failure, total] of chosen?.dead_by_failure ?? []) {
      if (opened.has(failure) && before.get(failure) !== total) await unfold(failure).then(render);
    }
    part("outage").hidden = true;
  } catch (error) {
    show("outage", error.message, updatedAt && ` These figures are from ${clock(updatedAt)}.`);
    part("outage").hidden = false;
  }
}

function notify(text) {
  show("notice", text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => show("notice"), 8000);
}

async function press({ action, details, fold }) {
  if (fold !== undefined) {
    if (!opened.delete(fold)) await unfold(fold);
    return render();
  }
  const order = { crawl: chosen.crawl, ...JSON.parse(details) };
  const reply = await ask(action, {}, order);
  const what = order.host ?? order.crawl;
  if (action === "replay") notify(`Queued ${many(reply.replayed, "job")} again.`);
  else notify(reply.paused ? `Paused ${what}. Jobs under way are finished.` : `Resumed ${what}.`);
  await refresh();
}

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("[data-action], [data-fold]");
  if (pressed) press({ ...pressed.dataset }).catch((error) => notify(error.message));
});
document.addEventListener("submit", async (event) => {
  event.preventDefault();
  show("answer", el("p.quiet", "Looking..."));
  try {
    show("answer", panels.answer(await ask("why", { crawl: chosen.crawl, url: part("url").value })));
  } catch (error) {
    show("answer", el("p.text.worry", error.message));
  }
});
addEventListener("hashchange", render);
addEventListener("resize", render);

for (;;) {
  if (!document.hidden || !updatedAt) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
