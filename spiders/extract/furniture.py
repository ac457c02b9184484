"""Removes a site's furniture from a page: menus, footers, banners and what no reader sees."""

import re

from turbohtml import Element

MAIN = "main, [role=main]"
HEADINGS = "h1, h2, h3, h4, h5, h6"
_UNSEEN = (
    "script, style, noscript, template, iframe, svg, canvas, textarea, input, "
    "img[width='1'], img[src^='data:'], img:not([src])"
)
_IN_CONTENT = "main *, article *, [role=main] *"
_CALLOUT = "[role=note], [class*=admonition], [class*=callout], [class*=note], [class*=warning]"
#: A heading that links elsewhere is the site's name.
_TITLE = "h1:not(a *, :has(a:not([href*='#'])))"
_LONGEST_NOTICE = 400
_BY_ROLE = (
    "nav, dialog, search, [role=navigation], [role=banner], [role=contentinfo], [role=search], "
    "[role=dialog], [role=alertdialog], [role=menu], [role=menubar], [role=complementary], "
    f"header:not({_IN_CONTENT}), aside:not({_IN_CONTENT}, {_CALLOUT}), "
    "footer:not(blockquote *), button:not(:is(h2, h3, h4, dt) *), select, "
    "[hidden]:not([role=tabpanel], [hidden=until-found]), "
    "[style*='display:none'], [style*='display: none']"
)
_BY_NAME = re.compile(
    r"\b(ads?|advert\w*|breadcrumbs?|comments|consent|cookie (banner|bar|law|notice|popup)|footer"
    r"|gdpr|headerlink|hash link|linenos?|modal|newsletter|popup|sr only|visually ?hidden)\b"
)
# A restaurant's menu and a manual's page on cookies have these names too, but are not mostly links.
_BY_NAME_IF_LINKS = re.compile(
    r"\b(header|menu|nav|navbar|navigation|pager|pagination|promo|recommended|related|share"
    r"|sharing|sidebar|skip|social|tags|toc)\b"
)
_WORD_BREAK = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z])")


def remove_furniture(body: Element) -> None:
    # Before the buttons go, which tell a banner from a text about cookies.
    banners = body.select(":is([class*=cookie i], [id*=cookie i]):has(button):not(:has(pre))")
    body.remove(_UNSEEN)
    named = filter(_is_named_furniture, body.select(":is([class], [id], aside):not(pre *)"))
    most_prose = max(_prose_length(body) / 2, _LONGEST_NOTICE)
    titles = body.select(_TITLE)
    for element in [*banners, *body.select(_BY_ROLE), *named]:
        # A wrapper of the content may have any name, such as "has-sidebar".
        wraps_content = (
            element.matches(f"{MAIN}, :has({MAIN})")
            or _prose_length(element) > most_prose
            or (titles and element.select(_TITLE) == titles)
        )
        if not wraps_content:
            element.extract()


def text_length(element: Element) -> int:
    return len("".join(element.text.split()))


def is_mostly_links(element: Element) -> bool:
    links = [element] if element.closest("a") else element.select("a")
    return 2 * sum(map(text_length, links)) >= text_length(element)


def _prose_length(element: Element) -> int:
    return sum(map(text_length, element.select("p, pre")))


def _is_named_furniture(element: Element) -> bool:
    # The id of a heading or a section repeats its title, which may be anything.
    titled = element.matches(f"{HEADINGS}, section, dt")
    names = f"{element.attr('class', '')} {'' if titled else element.attr('id', '')}"
    words = _WORD_BREAK.sub(" ", names).lower()
    if _BY_NAME.search(words):
        return True
    suspect = element.tag == "aside" or _BY_NAME_IF_LINKS.search(words)
    return bool(suspect) and is_mostly_links(element)
