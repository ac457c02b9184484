"""Reads a BBC page: its embedded JSON first, then its markup, then the general extractor."""

from dataclasses import dataclass

from crawler import Skip
from spiders.bbc import urls
from spiders.bbc.embedded import read_embedded
from spiders.bbc.markup import read_markup
from spiders.bbc.promotions import Paragraph, story_text
from spiders.extract.article import Article
from spiders.extract.body import read_body
from spiders.extract.html import parse_html
from spiders.extract.metadata import Metadata

_SKIP_BY_KIND = {"index": "index_page", "topic": "index_page", "live": "live_page"} | {
    "video": "video_page",
    "audio": "video_page",
}


@dataclass
class Story:
    """A BBC article, with its id and its place on the site."""

    id: str
    url: str
    article: Article
    #: Such as ``news/world/europe``. Only the service when the page does not say.
    section_path: str
    #: What gave the body: ``json``, ``markup`` or ``general``.
    extractor: str


def read_story(html: str, url: str) -> Story:
    """Raises ``Skip`` for a page that is no article.

    An article with a field missing is returned as it is, for validation to quarantine.
    """
    if reason := urls.skip_reason(url):
        raise Skip(reason)
    key = urls.article_id(url)
    embedded = read_embedded(html)
    article = embedded.article if embedded else Article()
    kind = embedded.kind.lower() if embedded else ""
    if reason := next((skip for word, skip in _SKIP_BY_KIND.items() if word in kind), None):
        raise Skip(reason)

    extractor = "json"
    if not (key and article.title and article.paragraphs and article.published_at):
        root = parse_html(html)
        metadata = Metadata(root, url)
        if not key and (canonical := metadata.canonical_url):
            key, url = urls.article_id(canonical), canonical
        if "LiveBlogPosting" in metadata.types:
            raise Skip("live_page")
        if not key:
            raise Skip(urls.skip_reason(url) or "index_page")
        markup = read_markup(root)
        if not (article.paragraphs or markup.paragraphs):
            _refuse_other_pages(metadata, kind)
            markup.paragraphs = story_text(map(Paragraph, read_body(root, [markup.title])))
            extractor = "general"
        elif not article.paragraphs:
            extractor = "markup"
        article.fill_from(markup).fill_from(metadata.article())
        article.section = article.section or metadata.tag("page.subsection")

    service = urls.service(url)
    path = embedded.section_path.strip("/") if embedded else ""
    path = path if path.partition("/")[0] == service else f"{service}/{path}".rstrip("/")
    return Story(key, urls.record_url(url), article, path, extractor)


def _refuse_other_pages(metadata: Metadata, kind: str) -> None:
    """Old videos and indexes have addresses like an article's. Skip only what says so itself."""
    if kind == "article" or any(name.endswith("Article") for name in metadata.types):
        return
    if not metadata.types.isdisjoint({"VideoObject", "AudioObject"}):
        raise Skip("video_page")
    if not metadata.declares_article and (metadata.types or metadata.tag("og:type")):
        raise Skip("index_page")
