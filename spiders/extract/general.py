"""Reads an article from any site: declared metadata first, and the page's text for the rest."""

from difflib import SequenceMatcher

from lxml.html import HtmlElement

from spiders.extract.article import Article, distinct, unescaped
from spiders.extract.authors import names_in, shown_authors
from spiders.extract.body import body_size, read_body
from spiders.extract.html import lines_of, parse_html, text_of, tidy
from spiders.extract.language import language_of
from spiders.extract.metadata import Metadata
from spiders.extract.times import day_in_text, doubts_about, shown_time, stored

#: A declared text also has captions and boxes, so only a far shorter body counts as a part of it.
_SMALLEST_WHOLE_SHARE = 0.25
#: Words have more, but some sites count letters and call them words.
_LETTERS_A_WORD = 3


def read_article(root: HtmlElement, metadata: Metadata) -> Article:
    """Can take tens of milliseconds: call it through ``off_loop``."""
    headings = distinct(text_of(h1) for h1 in root.iter("h1"))
    page_title = tidy(root.findtext(".//title"))
    article = Article(
        title=_visible_title(headings, [*metadata.headlines, page_title]),
        paragraphs=read_body(root, [*headings, *metadata.headlines]),
    ).fill_from(metadata.article())
    article.title = article.title or (headings[0] if headings else page_title)
    _check_length(article, metadata)
    if all(map(metadata.publisher.begins, article.authors)):
        shown = shown_authors(root, metadata.publisher, article.paragraphs)
        article.authors = shown or article.authors
    article.paragraphs[:3] = [
        line for line in article.paragraphs[:3] if not _is_byline(line, article.authors)
    ]
    article.language = article.language or language_of([article.title, *article.paragraphs])
    if not article.published_at:
        _date_by_text(article, root, metadata.url)
    return article


def _is_byline(line: str, authors: list[str]) -> bool:
    return bool(authors) and authors[0] in line and names_in([line]) == authors


def _check_length(article: Article, metadata: Metadata) -> None:
    """Hold the body against the text or the count of words that JSON-LD declares."""
    text = next((each for each in metadata.values("articleBody") if isinstance(each, str)), "")
    limit = body_size(article.paragraphs) / _SMALLEST_WHOLE_SHARE
    declared = _paragraphs_in(text) if len(text) * 3 > limit else []
    words = next((str(count) for count in metadata.values("wordCount")), "")
    if body_size(declared) > limit:
        # What a paywall withholds from readers is not ours to take.
        if "false" in str(metadata.values("isAccessibleForFree")).lower():
            article.doubts.append("partial_body")
        else:
            article.paragraphs = declared
    elif words.isdecimal() and len(words) < 7 and int(words) * _LETTERS_A_WORD > limit:
        article.doubts.append("partial_body")


def _paragraphs_in(text: str) -> list[str]:
    html = "<br>".join(map(unescaped, text.splitlines()))
    return lines_of(parse_html(f"<body>{html}"))


def _date_by_text(article: Article, root: HtmlElement, url: str) -> None:
    if time := shown_time(root):
        article.published_at = stored(time)
        article.doubts += doubts_about(time)
    else:
        article.published_at = day_in_text(root, url, article.language)
        article.doubts.append("date_from_text" if article.published_at else "no_date")


def _visible_title(headings: list[str], declared: list[str]) -> str:
    """The heading most like a declared title. Other headings are the site's name or a teaser."""
    if same := next((heading for heading in headings[:20] if heading in declared), ""):
        return same

    def likeness(heading: str) -> float:
        return max(SequenceMatcher(None, heading[:200], t[:200]).ratio() for t in {*declared})

    alike = {heading: ratio for heading in headings[:20] if (ratio := likeness(heading)) > 0.55}
    return max(alike, key=alike.__getitem__, default="")
