"""The CPU that the pages spider spends reading a page, and whether its two readers agree.

FOLDER is searched for NAME.html.gz and NAME.html files. Each reader gets each page in turn, and
gives its title, its text and its links. A figure is the median of the rounds.
"""

import gzip
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from parsel import Selector

from benchmarks.arguments import parser_for, positive
from spiders.extract.charset import decode
from spiders.extract.page import read_html, read_page

_URL = "https://example.org/news/page"
_READERS: dict[str, Callable[[str], object]] = {
    "turbohtml": lambda html: read_html(html, _URL, True),
    "lxml": lambda html: read_page(html, _URL, True, [], True),
    "parsel, hrefs only": lambda html: Selector(html).css("a::attr(href)").getall(),
}


def main() -> None:
    parser = parser_for("benchmarks.pages", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=positive, default=5)
    options = parser.parse_args()
    files = [*options.folder.rglob("*.html"), *options.folder.rglob("*.html.gz")]
    pages = [
        decode(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes())
        for file in files
    ]
    if not pages:
        parser.error(f"{options.folder} has no saved pages")
    both = [(read_html(h, _URL, True), read_page(h, _URL, True, [], True)) for h in pages]
    for name in ("title", "text", "links"):
        same = sum(getattr(ours, name) == getattr(theirs, name) for ours, theirs in both)
        print(f"the same {name}: {same} of {len(pages)}")
    spent = {name: [0.0] * options.rounds for name in _READERS}
    for number in range(options.rounds):
        for html in pages:
            for name, reader in _READERS.items():
                began = time.process_time()
                reader(html)
                spent[name][number] += time.process_time() - began
    for name, seconds in spent.items():
        print(f"{name}: {median(seconds) / len(pages) * 1000:.2f} ms of CPU a page")


if __name__ == "__main__":
    main()
