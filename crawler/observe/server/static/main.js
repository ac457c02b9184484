// Keeps the page up to date, shows the view that the address names, and carries out its buttons.

import { isStray, occupying, steadily } from "./aim.js";
import { command, el, part, show } from "./dom.js";
import { address, clock, many, readAddress } from "./format.js";
import { Overview, crawlList, title } from "./overview.js";
import { Quarantine, Record, Records } from "./records.js";
import { Runs } from "./runs.js";
import { ask } from "./server.js";

// A tab in the background is still read, for its title.
const [REFRESH_MS, HIDDEN_REFRESH_MS, PATIENCE_MS, NOTICE_MS] = [2000, 10000, 15000, 12000];
// A view has `section`, `tab`, `controls`, `follow` and `draw`. It may have `navigate`, `acted` and `close`.
const VIEWS = new Map([["", Overview], ["runs", Runs], ["records", Records], ["record", Record], ["quarantine", Quarantine]]);
const TABS = [["", "Overview"], ["runs", "Runs"], ["records", "Records"], ["quarantine", "Quarantine"]];

let fleet = null;
let updatedAt = null;
let outage = "";
let chosen = null;
let view = null;
let viewed = {};
let latestRefresh = 0;
let noticeTimer;

function choose() {
  const { crawl, view: name, query } = readAddress(location.hash);
  const crawls = fleet?.crawls ?? [];
  const named = (wanted) => crawls.find((one) => one.crawl === wanted);
  chosen = crawl ? named(crawl) : named(chosen?.crawl) ?? crawls.find((one) => one.workers.length) ?? crawls[0];
  const View = VIEWS.get(name) ?? Overview;
  const isSame = view instanceof View && viewed.crawl === chosen?.crawl;
  if (isSame && viewed.hash === location.hash) return;
  viewed = { crawl: chosen?.crawl, hash: location.hash };
  if (isSame && view.navigate) return view.navigate(query);
  view?.close?.();
  view = chosen && new View(chosen.crawl, query, render);
  view?.follow(chosen);
}

function nothingToShow() {
  const { crawl } = readAddress(location.hash);
  const spiders = fleet.spiders.map((spider) =>
    el("li", el("b", spider.name), el("p.quiet", spider.about), el("p", command(spider.command))));
  const isSpider = fleet.spiders.some((spider) => spider.name === crawl);
  const missing = isSpider ? `${crawl} has not run yet` : `There is no crawl named ${crawl}`;
  return [
    el("h1", crawl ? missing : "No crawl has run yet"),
    el("p.quiet", fleet.crawls.length ? "Choose one from the list, or start one" : "Start one",
      " on the same Redis, and it appears here."),
    spiders.length ? el("ul.entries.spiders", spiders) : el("p", command("fleet crawl SPIDER")),
    el("p.foot", "To see a whole crawl without touching any site: ", command("fleet demo")),
  ];
}

function draw() {
  const state = outage ? "No connection" : chosen && `${chosen.crawl}: ${chosen.verdict.word}`;
  document.title = state ? `${state} | scrapy-fleet` : "scrapy-fleet";
  show("outage", outage, outage && updatedAt && ` These figures are from ${clock(updatedAt)}.`);
  show("crawls", crawlList(fleet?.crawls ?? [], chosen));
  show("empty", fleet && !chosen && nothingToShow());
  part("crawl").hidden = !chosen;
  show("title", chosen && title(chosen));
  if (!chosen) return;
  show("tabs", TABS.map(([name, text]) =>
    el("a", { href: address(chosen.crawl, name), "aria-current": name === view.tab && "page" }, text)));
  for (const section of document.querySelectorAll(".view")) section.hidden = section.id !== view.section;
  view.draw(chosen);
}

function render() {
  choose();
  steadily(draw);
}

async function refresh() {
  const turn = ++latestRefresh;
  const [reply, error] = await ask("crawls", {}, { patience: PATIENCE_MS })
    .then((answer) => [answer, ""], (why) => [null, why.message]);
  if (turn !== latestRefresh) return;
  outage = error;
  if (reply) [fleet, updatedAt] = [reply, Date.now()];
  render();
  if (reply && !document.hidden) view?.follow(chosen);
}

function notify(...text) {
  show("notice", text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => show("notice"), NOTICE_MS);
}

function outcome(crawl, order, reply) {
  const what = order.host ?? order.crawl;
  if ("paused" in reply) return reply.paused ? `Paused ${what}. Jobs under way are finished.` : `Resumed ${what}.`;
  if (!reply.replayed) return "Those letters had already been replayed or purged.";
  const queued = `Queued ${many(reply.replayed, "job")} again.`;
  if (!reply.workers) return [queued, " No worker is alive, so run ", command(crawl.command)];
  return crawl.paused ? `${queued} The crawl is paused.` : queued;
}

async function act({ action, details }) {
  const [crawl, order] = [chosen, { crawl: chosen.crawl, ...JSON.parse(details) }];
  try {
    notify(outcome(crawl, order, await ask(action, {}, { body: order })));
  } catch (error) {
    notify(error.message);
  }
  await Promise.all([view?.acted?.(), refresh()]);
}

function operate(name, value) {
  view.controls[name](value);
  render();
}

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("button[data-action], button[data-control], a[aria-current=page]");
  if (!pressed) return;
  const { action, control, value } = pressed.dataset;
  if (control) return operate(control, value);
  if (!action) {
    // The tab that is open reads its view anew.
    viewed = {};
    return render();
  }
  const stray = isStray(event, pressed);
  if (stray === "moved") notify("The page moved under the pointer, so nothing was done. Click again if you meant it.");
  const order = { ...pressed.dataset };
  if (!stray) occupying(pressed, () => act(order), render);
});
document.addEventListener("submit", (event) => {
  const input = event.target.querySelector("input");
  if (!input) return;
  event.preventDefault();
  operate(input.id, input.value);
});
document.addEventListener("input", ({ target }) => {
  if (target.id === "host" || (target.id === "text" && !target.value)) operate(target.id, target.value);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", render);
addEventListener("resize", render);

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS));
}
