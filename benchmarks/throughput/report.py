"""Medians and spread of the trials, as a table and a plot."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from benchmarks.throughput.trial import BASELINE


def summarise(trials: dict[str, list[dict]]) -> dict[str, dict]:
    """For each contender of one workload: its medians, its range and its trials."""
    rows = {}
    for contender, results in trials.items():
        rates = [result["pages_per_second"] for result in results]
        medians = {name: median(result[name] for result in results) for name in results[0]}
        rows[contender] = medians | {
            "slowest": min(rates),
            "fastest": max(rates),
            "trials": results,
        }
    if BASELINE in rows:
        for row in rows.values():
            row["ratio"] = row["pages_per_second"] / rows[BASELINE]["pages_per_second"]
    return rows


def _ratio(row: dict) -> str:
    return f"{row['ratio']:.1f}x" if "ratio" in row else ""


def table(workloads: dict[str, dict]) -> str:
    lines = [
        f"| workload | contender | pages/s | range | to {BASELINE} "
        "| worker CPU ms/page | Redis CPU ms/page | peak MB |",
        "| --- " * 8 + "|",
    ]
    for name, workload in workloads.items():
        for contender, row in workload["contenders"].items():
            lines.append(
                f"| {name} | {contender} | {row['pages_per_second']:.1f} "
                f"| {row['slowest']:.1f} to {row['fastest']:.1f} | {_ratio(row)} "
                f"| {row['worker_cpu_ms_per_page']:.2f} | {row['redis_cpu_ms_per_page']:.2f} "
                f"| {row['peak_mb']:.0f} |"
            )
    return "\n".join(lines)


def plot(workloads: dict[str, dict], file: Path) -> None:
    figure = Figure(figsize=(8, 0.6 + 1.7 * len(workloads)), layout="constrained")
    panels = figure.subplots(len(workloads), squeeze=False)[:, 0]
    for panel, (name, workload) in zip(panels, workloads.items(), strict=True):
        rows = workload["contenders"]
        for contender, row in rows.items():
            rate = row["pages_per_second"]
            panel.barh(
                contender,
                rate,
                xerr=[[rate - row["slowest"]], [row["fastest"] - rate]],
                color="#1f6fb2" if contender == "fleet" else "#b4b9be",
            )
            panel.text(row["fastest"], contender, f"  {rate:,.0f}  {_ratio(row)}", va="center")
        panel.set_title(f"{name}, {workload['pages']:,} pages", loc="left")
        panel.set_xlim(0, 1.2 * max(row["fastest"] for row in rows.values()))
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel(f"pages a second, one worker: median, range and ratio to {BASELINE}")
    figure.savefig(file, dpi=120)
