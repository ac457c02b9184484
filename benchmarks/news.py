"""How right, and how costly, the fields are that the news spider reads from saved pages.

FOLDER holds NAME.html.gz files and a ground-truth.json that maps each name to its "url" and either
its "articleBody" (article-extraction-benchmark) or its "publisher", "authors", "date", "languages",
"lead" and "body" (Fundus).

A body is scored over runs of four words, or of four characters in Chinese and Japanese, with or
without its lead, whichever is higher. F1 is that of the mean precision and the mean recall. Authors
are right when the sets are equal, leaving out the publisher and news agencies on both sides. The
publisher is its name in the labels, its host and its og:site_name; strictly, only the first. A day
is right in UTC or in the label's zone. The held-out part is a third of the publishers, chosen by a
hash of their name: tune on the rest.
"""

import gzip
import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean, median
from typing import Any
from urllib.parse import urlsplit

from benchmarks.arguments import parser_for, positive
from spiders.extract.general import read_article
from spiders.extract.html import parse_html
from spiders.extract.metadata import Metadata

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_AGENCIES = {
    "aa", "aap", "afp", "agencefrancepresse", "anadoluajans\u0131", "ansa", "ap", "apa",
    "associatedpress", "bloomberg", "canadianpress", "dpa", "efe", "epd", "europapress", "kna",
    "pa", "pap", "reuters", "ritzau", "sda", "sid",
}  # fmt: skip


@dataclass
class Page:
    """A saved page and its labels."""

    name: str
    html: str
    labels: dict[str, Any]

    @property
    def held_out(self) -> bool:
        return hashlib.sha256(self.labels.get("publisher", self.name).encode()).digest()[0] % 3 == 0


@dataclass
class Score:
    """One page's marks. A field without a label has none."""

    precision: float
    recall: float
    right: dict[str, bool]


def load(folder: Path) -> list[Page]:
    truth = json.loads((folder / "ground-truth.json").read_text())
    files = {name: folder / f"{name.split('.')[0]}.html.gz" for name in truth}
    return [
        Page(name, gzip.decompress(files[name].read_bytes()).decode(), labels)
        for name, labels in truth.items()
    ]


def read(page: Page) -> dict[str, Any]:
    root, url = parse_html(page.html), page.labels["url"]
    return read_article(root, Metadata(root, url)).item(url, url)


def score(item: dict[str, Any], page: Page) -> Score:
    labels = page.labels
    body = labels.get("articleBody") or labels["body"]
    bodies = (body, f"{labels.get('lead') or ''}\n{body}")
    overlaps = (precision_and_recall(item["body"], each) for each in bodies)
    right = {}
    if "authors" in labels:
        wrong = _keys(item["authors"]) ^ _keys(labels["authors"] or ())
        wrong -= _AGENCIES | _keys([labels["publisher"]])
        right["authors"] = wrong <= _keys(_site_names(page))
        right["authors strictly"] = not wrong
    if labels.get("date"):
        right |= _time_marks(item["published_at"], datetime.fromisoformat(labels["date"]))
    if labels.get("languages"):
        right["language"] = (item["language"] or "").partition("-")[0] in labels["languages"]
    return Score(*max(overlaps, key=lambda pair: f1(*pair)), right)


def figures(scores: list[Score]) -> dict[str, float]:
    precision, recall = mean(s.precision for s in scores), mean(s.recall for s in scores)
    fields = dict.fromkeys(name for each in scores for name in each.right)
    return {
        "pages": len(scores),
        "precision": precision,
        "recall": recall,
        "F1": f1(precision, recall),
        "recall under 0.8": sum(each.recall < 0.8 for each in scores),
    } | {name: mean(s.right[name] for s in scores if name in s.right) for name in fields}


def precision_and_recall(found: str, truth: str) -> tuple[float, float]:
    def runs(text: str) -> Counter[tuple[str, ...]]:
        words = _WORD.findall(text)
        return Counter(tuple(words[at : at + 4]) for at in range(max(1, len(words) - 3)))

    ours, theirs = runs(found), runs(truth)
    common = (ours & theirs).total()
    return common / ours.total(), common / theirs.total()


def f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision else 0


def _keys(names: Iterable[str]) -> set[str]:
    return {re.sub(r"^the |\W", "", name.casefold()) for name in names}


def _site_names(page: Page) -> list[str]:
    host = urlsplit(page.labels["url"]).netloc.removeprefix("www.")
    return [host, *parse_html(page.html).xpath("//meta[@property='og:site_name']/@content")]


def _time_marks(found: str | None, wanted: datetime) -> dict[str, bool]:
    ours = datetime.fromisoformat(found or "0100-01-01T00:00Z")
    zones = (UTC, wanted.tzinfo or UTC)
    known = wanted if wanted.tzinfo else wanted.replace(tzinfo=UTC)
    marks = {"day": any(ours.astimezone(z).date() == known.astimezone(z).date() for z in zones)}
    if wanted.tzinfo:
        marks["exact time"] = abs((ours - wanted).total_seconds()) < 60
    return marks


def _compare_cpu(pages: list[Page], rounds: int) -> None:
    import trafilatura

    readers: dict[str, Callable[[Page], object]] = {
        "news": read,
        "trafilatura, body only": lambda p: trafilatura.extract(p.html, include_comments=False),
        "trafilatura, with metadata": lambda p: trafilatura.extract(
            p.html, include_comments=False, with_metadata=True
        ),
    }
    spent = {name: [0.0] * (rounds + 1) for name in readers}
    for number in range(rounds + 1):
        for page in pages:
            for name, reader in readers.items():
                began = time.process_time()
                reader(page)
                spent[name][number] += time.process_time() - began
    for name, seconds in spent.items():
        # The first round pays for imports.
        ratio = median(
            ours / theirs for ours, theirs in zip(spent["news"][1:], seconds[1:], strict=True)
        )
        cost = median(seconds[1:]) / len(pages) * 1000
        print(f"{name}: {cost:.1f} ms of CPU a page, and news takes {ratio:.2f} of that")


def main() -> None:
    parser = parser_for("benchmarks.news", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--part", choices=("all", "tuning", "held-out"), default="all")
    parser.add_argument("--faults", action="store_true", help="list the pages that lose marks")
    parser.add_argument(
        "--cpu", type=positive, metavar="ROUNDS", help="also time it, in turns with trafilatura"
    )
    options = parser.parse_args()
    try:
        pages = load(options.folder)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the saved pages ({error})")
    pages = [p for p in pages if options.part in ("all", "held-out" if p.held_out else "tuning")]
    if not pages:
        parser.error(f"{options.folder} has no page in the part {options.part}")
    scores = [score(read(page), page) for page in pages]
    for page, marks in zip(pages, scores, strict=True):
        wrong = [name for name, right in marks.right.items() if not right]
        if options.faults and (wrong or min(marks.precision, marks.recall) < 0.9):
            print(page.name, f"precision {marks.precision:.2f} recall {marks.recall:.2f}", *wrong)
    print(", ".join(f"{name} {round(value, 3)}" for name, value in figures(scores).items()))
    if options.cpu:
        _compare_cpu(pages, options.cpu)


if __name__ == "__main__":
    main()
