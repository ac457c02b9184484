"""A page's main content as Markdown.

The site's furniture goes first. What remains is the content of a documentation page, a product
or a listing. In an article, trafilatura then tells the story from what surrounds it. turbohtml
writes the Markdown from the page's own elements, whose structure trafilatura's output loses.
"""

import re
from collections import Counter
from functools import cached_property, partial
from urllib.parse import urljoin

from turbohtml import Document, Element, Markdown, Node, Text, parse

from spiders.extract.furniture import HEADINGS, MAIN, is_mostly_links, remove_furniture, text_length
from spiders.extract.html import INVISIBLE, tidy, web_url

_BLOCKS = (
    f"{HEADINGS}, article, blockquote, body, dd, div, dt, figcaption, li, main, p, section, td"
)
#: Kept or dropped whole. A table that holds paragraphs or tables is the page's layout.
_UNITS = "pre, table:not(:has(table, p, div))"
_WRITTEN = f"{HEADINGS}, a, b, blockquote, em, i, li, p, strong, table"
_ARTICLE_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"(?:\w*(?<!Tech)Article|BlogPosting)"')
_PRODUCT_TYPE = re.compile(r'"@type"\s*:\s*\[?\s*"Product(?:Group)?"')
_PRODUCT_TAGS = "[itemtype$='/Product'], meta[property='og:type'][content*=product]"
_SHORTEST_SENTENCE = 40
_SHORTEST_STORY = 600
_STYLE = Markdown(tables=Markdown.Tables(cell_blocks="text"))


class _Block:
    """An element that is a line or a paragraph, with the text and images that are its own."""

    def __init__(self, element: Element, parts: list[Node]) -> None:
        self.element = element
        self.parts = parts
        self.letters = _letters("".join(part.text for part in parts))

    @cached_property
    def column(self) -> object:
        """What it stands in. A story cut by advertisements has several such elements, all alike."""
        parent = (self.element.closest("ul, ol, dl, figure") or self.element).parent
        return (isinstance(parent, Element) and parent.attr("class")) or parent


def markdown_of(html: str, url: str) -> str:
    """Takes tens of milliseconds for an article: call it through ``off_loop``."""
    html = html.replace("&nbsp;", " ").replace("\xa0", " ")
    page = parse(html, positions=False, allow_declarative_shadow_roots=False)
    body = page.select_one("body")
    if body is None:
        return ""
    declared = "".join(each.text for each in page.select("script[type='application/ld+json']"))
    for image in body.select("img[data-src]"):
        image.attrs["src"] = image.attr("data-src")
    base = page.select_one("base[href]")
    body.rewrite_links(partial(_absolute, web_url(url, base and base.attr("href")) or url))
    remove_furniture(body)
    content = max(body.select(MAIN), key=text_length, default=body)
    if text_length(content) * 4 < text_length(body):
        content = body
    if _is_article(page, declared, content):
        _keep_story(content, _story_of(html))
    _tidy(content)
    return INVISIBLE.sub("", content.to_markdown(_STYLE))


def _absolute(base: str, href: str) -> str | None:
    try:
        return urljoin(base, href.strip())
    except ValueError:
        return None


def _is_article(page: Document, declared: str, content: Element) -> bool:
    # A blog's index declares every post on it.
    if 0 < len(_ARTICLE_TYPE.findall(declared)) < 3:
        return True
    if _PRODUCT_TYPE.search(declared) or page.select_one(_PRODUCT_TAGS) or content.find("pre"):
        return False
    prose: Counter[Node | None] = Counter()
    for block in _blocks_of(content):
        if block.element.tag in ("p", "div", "td"):
            prose[block.element.parent] += len(block.letters)
    return max(prose.values(), default=0) > _SHORTEST_STORY


def _story_of(html: str) -> str:
    # Importing it takes a second, which a crawl without Markdown should not pay.
    import trafilatura

    return _letters(trafilatura.extract(html, include_comments=False, favor_precision=True) or "")


def _keep_story(content: Element, story: str) -> None:
    """Keep the title, the blocks of ``story``, and the structure and prose that stand with them."""
    blocks = _blocks_of(content)
    told = [b for b in blocks if len(b.letters) >= _SHORTEST_SENTENCE and b.letters in story]
    columns: Counter[object] = Counter()
    for block in told:
        columns[block.column] += len(block.letters)
    # Too little of it was found to tell where it stands. Better too much than a part.
    if 2 * columns.total() <= len(story):
        return
    [(column, _)] = columns.most_common(1)
    span = range(blocks.index(told[0]), blocks.index(told[-1]) + 1)
    title = content.find("h1")
    for at, block in enumerate(blocks):
        element, letters = block.element, block.letters
        inside, beside = at in span, block.column == column
        if element == title or element.tag == "pre":
            keep = True
        elif not letters:
            keep = inside or beside
        elif letters in story:
            keep = inside or beside or len(letters) >= _SHORTEST_SENTENCE
        else:
            # trafilatura loses crossheads, lists, tables, and the part after an advertisement.
            belongs = element.tag != "div" and (beside or (inside and element.tag == "table"))
            keep = belongs and not is_mostly_links(element) and not element.closest("figcaption")
        if not keep:
            for part in block.parts:
                part.extract()


def _blocks_of(content: Element) -> list[_Block]:
    parts: dict[Element, list[Node]] = {}
    units = set(content.select(_UNITS))
    for node in content.descendants:
        if _shows(node) and isinstance(parent := node.parent, Element):
            element = parent.closest("pre, table")
            if element is None or element not in units:
                element = parent.closest(_BLOCKS) or content
            parts.setdefault(element, []).append(node)
    return [_Block(element, nodes) for element, nodes in parts.items()]


def _shows(node: Node) -> bool:
    if isinstance(node, Text):
        return not node.data.isspace()
    return isinstance(node, Element) and node.tag == "img"


def _tidy(content: Element) -> None:
    """Drop what would be written as an empty link, bullet or heading, or a link to a script."""
    content.strip_tags("a[href^='javascript:' i], form")
    for element in content.select(f":is({_WRITTEN}):not(pre *, :has(img))"):
        if not element.text.strip():
            element.replace_with(Text(element.text[:1]))
    for element in content.select("a[title], img[title]"):
        del element.attrs["title"]
    for image in content.select("img[alt]"):
        image.attrs["alt"] = tidy(image.attr("alt"))


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text)
