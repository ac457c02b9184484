"""How much of a saved article, and how little else, the Markdown of the pages spider holds.

FOLDER is as for benchmarks.news, and so is the score. The Markdown is rendered first, so that
the words are those that a reader sees, without the addresses of links and images.
"""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import turbohtml
from markdown_it import MarkdownIt

from benchmarks.arguments import parser_for
from benchmarks.news import f1, load, precision_and_recall
from spiders.extract.markdown import markdown_of

Converter = Callable[[str, str], str]


class Figures(NamedTuple):
    """A converter's means over the pages of a folder."""

    precision: float
    recall: float
    f1: float
    cpu_ms: float


def score(folder: Path, convert: Converter) -> Figures:
    renderer = MarkdownIt().enable("table")
    marks, seconds = [], []
    for page in load(folder):
        began = time.process_time()
        markdown = convert(page.html, page.labels["url"])
        seconds.append(time.process_time() - began)
        text = turbohtml.parse(renderer.render(markdown)).text
        body = page.labels.get("articleBody") or page.labels["body"]
        bodies = (body, f"{page.labels.get('lead') or ''}\n{body}")
        marks.append(max((precision_and_recall(text, b) for b in bodies), key=lambda m: f1(*m)))
    precision, recall = map(mean, zip(*marks, strict=True))
    return Figures(precision, recall, f1(precision, recall), mean(seconds) * 1000)


def main() -> None:
    import trafilatura

    parser = parser_for("benchmarks.markdown", __doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    options = {"include_comments": False, "include_images": True, "include_links": True}
    converters: dict[str, Converter] = {
        "pages": markdown_of,
        "trafilatura alone": lambda html, url: (
            trafilatura.extract(html, url=url, output_format="markdown", **options) or ""
        ),
        "turbohtml alone": lambda html, url: (
            main.to_markdown() if (main := turbohtml.parse(html).main_content()) else ""
        ),
    }
    for name, convert in converters.items():
        figures = score(folder, convert)._asdict()
        print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items()))


if __name__ == "__main__":
    main()
