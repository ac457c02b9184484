"""Reads an article from the markup of each known template."""

from lxml.html import HtmlElement

from spiders.bbc.promotions import Paragraph, story_text
from spiders.extract.article import Article, distinct
from spiders.extract.authors import names_in
from spiders.extract.html import text_of


def _has_class(name: str) -> str:
    return f"contains(concat(' ', @class, ' '), ' {name} ')"


def _one_of(attribute: str, names: str) -> str:
    return " or ".join(f"@{attribute}='{name}'" for name in names.split())


_BLOCK_NAMES = (
    "layout-block text-block subheadline-block crosshead-block unordered-list-block"
    " ordered-list-block"
)
_BLOCKS = (
    f"//article//*[{_one_of('data-component', _BLOCK_NAMES)}"
    f" or {_one_of('data-block', 'text subheadline')}]"
)
# The responsive site of 2015 to 2020, and its AMP pages.
_OLD_BODY = f"//*[@property='articleBody' or {_has_class('main_article_text')}]"
_PARAGRAPHS = ("p", "h2", "h3", "h4", "li")
_ASIDE_TAGS = {"aside", "figcaption", "figure", "footer", "form", "nav", "noscript"}
_ASIDE_NAMES = {
    "ad", "advertisement", "byline", "caption", "card", "headline", "image", "links", "media",
    "metadata", "promo", "tags", "topic", "video",
}  # fmt: skip


def read_markup(root: HtmlElement) -> Article:
    """The article as far as the markup shows it. An unknown template gives no paragraphs."""
    headings = root.xpath("//article//h1") or root.xpath("//h1")
    topics = root.xpath(
        f"//*[{_one_of('data-component', 'tags topic-list tag-list')} or @data-block='topicList'"
        " or @data-entityid='topic_link_bottom']//a"
    )
    return Article(
        title=text_of(headings[0]) if headings else "",
        paragraphs=story_text(map(_paragraph, _body(root) or _old_body(root))),
        authors=_authors(root),
        topics=distinct(map(text_of, topics)),
    )


def _paragraph(element: HtmlElement) -> Paragraph:
    if element.tag != "li":
        return Paragraph(text_of(element))
    unlinked = "".join(element.xpath(".//text()[not(ancestor::a or ancestor::style)]"))
    return Paragraph(text_of(element), True, unlinked, tuple(element.xpath(".//a/@href")))


def _body(root: HtmlElement) -> list[HtmlElement]:
    found: dict[HtmlElement, None] = {}
    for block in root.xpath(_BLOCKS):
        if not any(map(_is_aside, block.xpath("ancestor::*[ancestor::article]"))):
            found.update(dict.fromkeys(_paragraphs(block)))
    return list(found)


def _paragraphs(element: HtmlElement) -> list[HtmlElement]:
    if _is_aside(element):
        return []
    if element.tag not in _PARAGRAPHS:
        return [paragraph for child in element for paragraph in _paragraphs(child)]
    # A list item that is only a link is a related story, and so is a card inside a link.
    teaser = (element.tag == "li" or element.xpath("ancestor::a")) and _only_links(element)
    return [] if teaser else [element]


def _old_body(root: HtmlElement) -> list[HtmlElement]:
    found = root.xpath(
        f"{_OLD_BODY}/*[self::p or self::h2 or self::h3] | {_OLD_BODY}/*[self::ul or self::ol]/li"
    )
    # This template signs off in italics, with links to the programme and its accounts.
    while found and found[-1].xpath(".//a") and _only_links(found[-1], "ancestor::i"):
        found.pop()
    return [element for element in found if element.tag != "li" or not _only_links(element)]


def _only_links(element: HtmlElement, also: str = "ancestor::style") -> bool:
    rest = element.xpath(f".//text()[not(ancestor::a or {also})]")
    return not any(character.isalnum() for text in rest for character in text)


def _is_aside(element: HtmlElement) -> bool:
    names = (element.get(key, "") for key in ("data-component", "data-testid", "data-block"))
    words = {word for name in names for word in name.lower().split("-")}
    return element.tag in _ASIDE_TAGS or not words.isdisjoint(_ASIDE_NAMES)


def _authors(root: HtmlElement) -> list[str]:
    people = root.xpath(
        "//*[starts-with(@data-testid, 'byline-contributors-contributor')"
        f" or {_has_class('byline__name')} or contains(@class, 'TextContributorName')]"
    )
    # A role or a place may follow the name.
    texts = (person.xpath(".//text()[normalize-space()][not(parent::style)]") for person in people)
    return names_in(next((t for t in each if t.strip() not in ("By", ",")), "") for each in texts)
