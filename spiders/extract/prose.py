"""A cheap reading of an article's body: the paragraphs that share one place in the markup.

A template puts every paragraph of a story under the same chain of tags and classes, even when
adverts cut the story into parts. The chain that holds most prose is the body.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby, islice, takewhile

from spiders.extract.outline import Box, Line, size_of

SUBHEADINGS = frozenset({"h2", "h3", "h4", "h5", "h6"})
_TEXT_TAGS = SUBHEADINGS | {
    "blockquote", "dd", "dl", "dt", "li", "ol", "p", "pre", "table", "tbody", "thead", "tr", "ul",
}  # fmt: skip
_NOT_BODY_TAGS = frozenset({"article", "form", "h1", "header"})
_SHORTEST_PROSE = 60
_LONGEST_TEASER = 500
#: A wrapper of the story may be named like furniture, so its text still counts for something.
_DOUBTED_WEIGHT = 1 / 8
#: How many levels above the main paragraphs further parts of the story are looked for.
_REACH = 6


@dataclass
class Prose:
    """The body as the cheap reading sees it."""

    lines: list[Line]
    #: Its share of the page's prose. What is left out may be the story, or part of it.
    share: float
    #: A place before or after it holds more text, although its name speaks against it.
    rivalled: bool = False


def read_prose(lines: list[Line]) -> Prose:
    weights = _weights(lines)
    chains: Counter[int] = Counter()
    for line, weight in weights.items():
        chains[_holder(line).chain] += weight
    if not chains:
        return Prose([], 0)
    chain = chains.most_common(1)[0][0]
    main = [line for line in weights if _holder(line).chain == chain]
    holders = {_holder(line) for line in (*main, *_further_parts(main, list(weights)))}
    body = _within(holders, lines)
    if any(box.tag == "tr" for box in main[0].box.ancestry()):
        # In a page that is laid out as a table, one row holds the menus too.
        return Prose(body, 0)
    left_out: Counter[int] = Counter()
    among = lines[lines.index(body[0]) : lines.index(body[-1]) + 1] if body else []
    for line in weights.keys() - among:
        left_out[_holder(line).chain] += len(line.text)
    rivalled = max(left_out.values(), default=0) > sum(len(line.text) for line in body)
    return Prose(body, sum(weights.get(line, 0) for line in body) / chains.total(), rivalled)


def _weights(lines: list[Line]) -> dict[Line, int]:
    """How much each line that reads like a paragraph speaks for its place."""
    prose = [
        line
        for line in lines
        if size_of(line.text) >= _SHORTEST_PROSE
        and line.linked < 0.6
        and line.box.tag not in SUBHEADINGS
        and line.box.tag != "h1"
    ]
    headed = any(
        box.tag == "article"
        for line in lines
        if line.box.tag == "h1"
        for box in line.box.ancestry()
    )

    def weight(line: Line) -> int:
        apart = takewhile(lambda box: not box.has_headline, line.box.ancestry())
        doubted = any(b.furniture or b.hidden or (headed and b.tag == "article") for b in apart)
        return int(size_of(line.text) * (_DOUBTED_WEIGHT if doubted else 1))

    return {line: weight(line) for line in prose}


def _holder(line: Line) -> Box:
    """The box whose children are the paragraphs, or whose own text is cut by line breaks."""
    box = line.box
    while box.tag in _TEXT_TAGS and box.parent and not (box.tag == "tr" and box is not line.box):
        box = box.parent
    return box


def _further_parts(main: list[Line], prose: list[Line]) -> list[Line]:
    """Paragraphs nearby that are styled like the main ones, or that lead into their wrapper."""
    first = _holder(main[0])
    around = list(islice(first.ancestry(), _REACH))
    around = around[: next((n + 1 for n, box in enumerate(around) if box.tag == "article"), None)]
    styles = {_style(line) for line in main} - {None}

    def belongs(line: Line) -> bool:
        path = list(takewhile(lambda box: box not in around, line.box.ancestry()))
        if (path and not path[-1].parent) or any(map(_is_not_body, path)):
            return False
        holder = _holder(line)
        if line.box.tag == "p" and holder in around[1:3]:
            return True
        # A page may fold the rest of its story away behind a button.
        folded = line.box.tag == "p" and holder.hidden and holder.parent is first
        return folded or _style(line) in styles

    return list(filter(belongs, prose))


def _style(line: Line) -> tuple[str, str] | None:
    box = line.box if line.box.classes else _holder(line)
    return (box.tag, box.classes) if box.classes else None


def _is_not_body(box: Box) -> bool:
    return box.furniture or box.tag in _NOT_BODY_TAGS


def _within(holders: set[Box], lines: list[Line]) -> list[Line]:
    """The holders' own lines, and the headings, lists, tables and quotations among them."""
    own = {box for holder in holders for box in holder.ancestry()}
    chains = {holder.chain for holder in holders}
    at = [number for number, line in enumerate(lines) if _holder(line).chain in chains]
    paths = {
        line: list(takewhile(lambda box: box not in own, line.box.ancestry()))
        for line in lines[at[0] : at[-1] + 1]
    }
    body: list[Line] = []
    seen: set[str] = set()
    for inset, group in groupby(paths, lambda line: paths[line][-1] if paths[line] else None):
        members = list(group)
        teaser = inset and inset.tag not in _TEXT_TAGS and _is_teaser(inset, members)
        for line in members:
            if any(box.hidden or _is_not_body(box) for box in paths[line]):
                continue
            plain = _holder(line).chain in chains
            structured = line.box.tag == "tr" or (line.box.tag in _TEXT_TAGS and not teaser)
            # Pages repeat paragraphs for another size of screen, or as a preview.
            if (plain or structured) and line.text not in seen:
                body.append(line)
                if len(line.text) > 2 * _SHORTEST_PROSE:
                    seen.add(line.text)
    return _without_pull_quotes(body)


def _without_pull_quotes(lines: list[Line]) -> list[Line]:
    quoted = {line for line in lines if any(b.tag == "blockquote" for b in line.box.ancestry())}
    rest = "\n".join(line.text for line in lines if line not in quoted)
    return [
        line for line in lines if line not in quoted or line.text.strip("\"'.,“”„«» ") not in rest
    ]


def _is_teaser(inset: Box, lines: list[Line]) -> bool:
    """Whether a box among the paragraphs is a few words beside a picture or a link."""
    if sum(size_of(line.text) for line in lines if line.linked < 0.9) > _LONGEST_TEASER:
        return False
    if all(line.box.tag in SUBHEADINGS and not line.linked for line in lines):
        return False
    return inset.has_image or any(line.linked >= 0.9 for line in lines)
