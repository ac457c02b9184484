"""A run's report in words, for ``fleet runs`` and for notices."""

from crawler.frontier.history import Report
from crawler.policy.verdict import breakdown


def crawl_and_arguments(run: Report) -> str:
    arguments = (f"-a {name}={value}" for name, value in run["arguments"].items())
    return " ".join([run["crawl"], *arguments]) + (" (a replay)" if run.get("replay") else "")


def title(run: Report) -> str:
    return f"Run {run['run']} of {crawl_and_arguments(run)}"


def figure_lines(run: Report) -> list[str]:
    """Its jobs, its records, and the reasons for its verdict."""
    jobs, records = run["jobs"], dict(run["records"])
    seen, dropped = records.pop("seen"), jobs["dropped_links"]
    return [
        f"jobs: {jobs['done']:,} done, {jobs['skipped']:,} skipped"
        f"{breakdown(jobs['skipped_by_reason'])}, {jobs['dead']:,} dead"
        f"{breakdown(jobs['dead_by_class'])}",
        f"records: {seen:,}{breakdown({} if records['new'] is None else records)}",
        *([f"links dropped: {sum(dropped.values()):,}{breakdown(dropped)}"] if dropped else []),
        *(line for reason in run["reasons"] for line in reason.splitlines()),
    ]
