"""A run as plain data, with its verdict, and the reading of a crawl's runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from crawler.frontier.crawl import Crawl, Figures
from crawler.frontier.history import History, Report, Sheet
from crawler.frontier.inspector import Inspector
from crawler.frontier.runs import Run
from crawler.frontier.views import iso
from crawler.policy.budget import cuts
from crawler.policy.verdict import Reason, Verdict, decide, losses, missed, nothing_found
from crawler.runs.stats import summed

_SEEN = ("new", "changed", "unchanged")
#: The stat that counts the items of ``start()``, which belong to no job.
START_ITEMS = "fleet/start_items"


def unjudged(crawl: str, sheet: Sheet) -> Report:
    """A run's report so far. Its verdict is ``running``."""
    run, figures, stats = sheet.run, Figures(tally=sheet.tally), summed(sheet.stats)
    is_over = run.state == "finished"
    # Only a store can tell one record from another.
    records: dict[str, Any] = sheet.progress.get("records") or dict.fromkeys((*_SEEN, "gone"))
    items = sheet.tally["records"] + stats.get(START_ITEMS, 0)
    seen = items if records["new"] is None else sum(records[name] for name in _SEEN)
    return {
        "run": run.id,
        "crawl": crawl,
        "spider": run.spider,
        "started_at": iso(run.id / 1000),
        "ended_at": iso(run.ended / 1000) if is_over else None,
        "seconds": (run.ended - run.id) / 1000 if is_over else None,
        "verdict": Verdict.RUNNING.value,
        "reasons": decide(_noted(sheet))[1],
        "arguments": run.resolved or {},
        "given_arguments": run.given or {},
        "complete": is_over and run.is_whole,
        "replay": bool(run.replay),
        "jobs": {
            "done": sheet.tally["done"],
            "skipped": sheet.tally["skipped"],
            "dead": figures.dead,
            "skipped_by_reason": figures.tallied("skipped"),
            "dropped_links": figures.tallied("dropped_links"),
            "dead_by_class": figures.dead_by_class,
        },
        "records": {"seen": seen, **records},
        "workers": len(sheet.stats),
        "stats": stats,
    }


def judged(crawl: str, sheet: Sheet, expect: Mapping[str, float], earlier: list[Report]) -> Report:
    """The report of a run that is over. ``earlier`` is the crawl's history, newest first."""
    run, report = sheet.run, unjudged(crawl, sheet)
    jobs, reasons = report["jobs"], list(_noted(sheet))
    if not run.given_up:
        reasons += _start_failures(sheet)
        reasons += losses(jobs, sheet.tally["records"], report["stats"].get("fleet/quarantined", 0))
    # A worker that waited for seeds in vain has not run the spider.
    is_empty = run.start == "unplanned" and not sheet.tally
    if not (run.given_up or run.replay or is_empty):
        before = next((old["records"]["seen"] for old in earlier if _is_model(old, report)), 0)
        reasons += nothing_found(jobs, report["records"]["seen"])
        reasons += missed(expect, jobs, report["records"]["seen"], before)
    verdict, texts = decide(reasons)
    return report | {"verdict": verdict.value, "reasons": texts}


def _is_model(old: Report, report: Report) -> bool:
    """Whether ``old`` is a good run that ``report`` can be compared with."""
    is_good = old["verdict"] in {Verdict.OK, Verdict.DEGRADED} and not old["replay"]
    is_alike = old["given_arguments"] == report["given_arguments"]
    return bool(is_good and is_alike and old["run"] < report["run"])


def _noted(sheet: Sheet) -> Iterator[Reason]:
    if sheet.run.given_up:
        yield Reason(Verdict.STOPPED, sheet.run.given_up)
    noted = (sheet.reasons | sheet.progress.get("reasons", {})).values()
    # A spent budget may have ended the run as well as cut it.
    yield from dict.fromkeys([*cuts(sheet.tally), *(Reason(Verdict(v), text) for v, text in noted)])


def start_failure(error: str) -> str:
    return f"start() failed, so the crawl may be incomplete: {error}"


def _start_failures(sheet: Sheet) -> Iterator[Reason]:
    if sheet.run.start_error:
        yield Reason(Verdict.FAILED, start_failure(sheet.run.start_error))
    if 0 < sheet.tally["starts"] <= sheet.tally["starts_refused"]:
        why = sheet.run.refusal or "robots.txt refuses every start request. See the site's terms"
        yield Reason(
            Verdict.FAILED,
            f"{why}\nNothing was crawled. If you have the site's permission, set "
            "USER_AGENT to the name that you crawl under.",
        )


async def _sheet_of(crawl: Crawl, run: Run) -> Sheet:
    sheet = await History(crawl).sheet(run.id)
    sheet.run, sheet.tally = run, await crawl.tally_of(run.id)
    return sheet


async def unrecorded(crawl: Crawl) -> list[Report]:
    """The runs that the history lacks, or has an outdated report of. Newest first."""
    history, run = History(crawl), await Inspector(crawl).run()
    reports: dict[int, Report] = {}
    for run_id in await history.endings():
        sheet = await history.sheet(run_id)
        if "record" not in sheet.progress.get("done", ()) and sheet.run.id:
            # A run that was given up may wait long for a worker, and its verdict is known.
            is_known = sheet.run.given_up
            report = judged(crawl.name, sheet, {}, []) if is_known else unjudged(crawl.name, sheet)
            reports[run_id] = report
    if run.state == "running":
        reports[run.id] = unjudged(crawl.name, await _sheet_of(crawl, run))
    elif run.id and run.id not in reports and not await history.report(run.id):
        # A release that kept no history finished it.
        reports[run.id] = judged(crawl.name, await _sheet_of(crawl, run), {}, [])
    return [reports[run_id] for run_id in sorted(reports, reverse=True)]


async def read_runs(crawl: Crawl) -> list[Report]:
    """The crawl's runs, newest first, with any that is under way."""
    recent = await unrecorded(crawl)
    reports = {report["run"]: report for report in (*await History(crawl).reports(), *recent)}
    return [reports[run_id] for run_id in sorted(reports, reverse=True)]


async def verdict_view(crawl: Crawl) -> dict[str, Any]:
    """For ``status``: the newest run's verdict, and as ``last_run`` the newest that has ended."""
    reports = await unrecorded(crawl)
    if last := await History(crawl).last_report():
        reports = sorted([*reports, last], key=lambda report: -report["run"])
    newest = reports[0] if reports else {}
    ended = next((report for report in reports if report["verdict"] != Verdict.RUNNING), None)
    return {
        "run_id": newest.get("run"),
        "verdict": newest.get("verdict"),
        "reasons": newest.get("reasons", []),
        "last_run": ended and {name: part for name, part in ended.items() if name != "stats"},
    }
