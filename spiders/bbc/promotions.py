"""Tells a story's paragraphs from the promotions and the contact box that share their markup."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_PROGRAMME = re.compile(r"(https?://(www\.)?bbc\.(co\.uk|com))?/(iplayer|sounds|programmes)\b")
_CONTACT = re.compile(
    r"(?i)WhatsApp:\s*\+?\d|Tweet:\s*@|Please read our terms|(Or )?Upload (your )?(pictures|video)"
    r"|Please include a contact number|You can also (get in touch|contact us) in the following"
    r"|If you are reading this page (and|on)|In some cases,? your question will be published"
    r"|(Or )?Use (this form|the form below) to|Or fill out the form below|Send pictures/video to"
    r"|Text an SMS|.*\b(haveyoursay|yourquestions|yourpics)@bbc\.co\.uk"
)


class Paragraph(NamedTuple):
    """A paragraph, a subheading or a list item of an article's page."""

    text: str
    is_item: bool = False
    #: The part of the text that is outside links.
    unlinked: str = ""
    links: tuple[str, ...] = ()


def story_text(paragraphs: Iterable[Paragraph]) -> list[str]:
    kept = [p for p in paragraphs if p.text and not (_CONTACT.match(p.text) or _is_promotion(p))]
    while kept and kept[-1].is_item and _links_to_a_programme(kept[-1]):
        kept.pop()
    return [paragraph.text for paragraph in kept]


def _is_promotion(paragraph: Paragraph) -> bool:
    """A list item that is only a link, or that advertises a programme in capitals."""
    if not (paragraph.is_item and paragraph.links):
        return False
    if not any(map(str.isalnum, paragraph.unlinked)):
        return True
    capitals = paragraph.unlinked.isupper() or paragraph.text.partition(":")[0].isupper()
    return capitals and _links_to_a_programme(paragraph)


def _links_to_a_programme(paragraph: Paragraph) -> bool:
    return any(map(_PROGRAMME.match, paragraph.links))
