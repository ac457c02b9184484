"""Tests for a shell, and for a pattern of shells, by which ``browser/modes.py`` decides."""

import re
from dataclasses import dataclass

MODES = ("http", "browser", "auto")
#: A page with this much text is no shell, whatever else it has.
ENOUGH_TEXT = 300
#: Shells in a row after which a pattern goes straight to the browser, and the same for a pattern
#: that has also had plain pages.
STREAK, STREAK_IF_MIXED = 8, 50
#: Of the jobs of such a pattern, one in so many tries HTTP all the same.
SAMPLE_EVERY = 20

_UNSEEN = (b"script", b"style", b"noscript", b"template", b"svg", b"title")
_TOKEN = re.compile(rb"<(!--|(?:%s)\b)|>\s*+([^<]++)" % b"|".join(_UNSEEN), re.I)
_ENDS = {name: re.compile(rb"</%s\s*(?=>)" % name, re.I) for name in _UNSEEN}
_ENDS[b"!--"] = re.compile(rb"--(?=>)")
_RUNS = re.compile(rb"<script\b(?![^>]{0,200}json)", re.I)
_WAIT = rb"(?:loading|please wait|one moment)[^<]{0,20}"
_ONLY_WAITS = re.compile(rb"(?:%s)?" % _WAIT, re.I)
_CONTENT = re.compile(rb"<(?:a|img|form|video|iframe)\s", re.I)
_ASKS_FOR_SCRIPTS = re.compile(
    rb"(?:enable|turn on|requires?|without) javascript|javascript (?:is|must be|needs to be) "
    rb"(?:required|disabled|enabled|needed)",
    re.I,
)
_EMPTY = rb"\s*+(?:%s)?" % _WAIT
_SPINNER = rb"\s*+<(?P<inner>div|span|p)\b[^<>]{0,200}>%s</(?P=inner)>\s*+" % _EMPTY
_MOUNT = (
    rb"app-root|main\b|(?:div|section)(?=[^<>]{0,200}?\sid=[\"']?"
    rb"(?:root|app|__next|__nuxt|___gatsby|svelte|q-app|react-root|app-root|main|content)(?![\w-]))"
)
_EMPTY_MOUNT = re.compile(
    rb"<(?P<tag>%s)[^<>]{0,300}>(?:%s|%s)</(?P=tag)" % (_MOUNT, _EMPTY, _SPINNER), re.I
)
_WRITES_PAGE = re.compile(rb"document\.write\(\s*[\"'`]<(?!scr|img|iframe)|\.innerHTML\s*\+?=")
_VARYING = re.compile(r".*\d.*|.{25,}")


def has_scripts(body: bytes) -> bool:
    return _RUNS.search(body) is not None


def _little_text(body: bytes) -> bytes | None:
    """The visible text, or None as soon as there is enough of it."""
    text, position = b"", 0
    while token := _TOKEN.search(body, position):
        position = token.end()
        if token[2]:
            text += b" ".join(token[2][: 20 * ENOUGH_TEXT].split())
            if len(text) >= ENOUGH_TEXT:
                return None
        elif end := _ENDS[token[1].lower()].search(body, position):
            position = end.end()
        else:
            break
    return text


def is_shell(body: bytes) -> bool:
    """Whether an HTML page is a frame that its scripts have yet to fill."""
    if (text := _little_text(body)) is None or not has_scripts(body):
        return False
    if _ONLY_WAITS.fullmatch(text) and (text or not _CONTENT.search(body)):
        return True
    return any(sign.search(body) for sign in (_EMPTY_MOUNT, _ASKS_FOR_SCRIPTS, _WRITES_PAGE))


def is_unfilled(body: bytes) -> bool:
    """The same after rendering, when the scripts and their notices are still there."""
    text = _little_text(body)
    return text is not None and bool(_ONLY_WAITS.fullmatch(text) or _EMPTY_MOUNT.search(body))


def only_leads_on(body: bytes) -> bool:
    """Whether a page that navigates has nothing of its own, but at most a notice of that."""
    return is_unfilled(body) or b"redirect" in (_little_text(body) or b"").lower()


def path_pattern(path: str) -> str:
    """What pages of one kind share: ``/shop/12/reviews/7`` gives ``/shop/*/*``."""
    folders = path.strip("/").split("/")[:-1][:2]
    return "/" + "/".join([*("*" if _VARYING.fullmatch(one) else one for one in folders), "*"])


@dataclass(slots=True)
class Experience:
    """What HTTP has given for one pattern of one host."""

    streak: int = 0
    is_mixed: bool = False
    needs_browser: bool = False

    def note(self, needed_browser: bool) -> bool:
        """True if that changes what other workers should know."""
        before = (self.is_mixed, self.needs_browser)
        if needed_browser:
            self.streak += 1
            self.needs_browser |= self.streak >= (STREAK_IF_MIXED if self.is_mixed else STREAK)
        else:
            self.streak, self.is_mixed, self.needs_browser = 0, True, False
        return before != (self.is_mixed, self.needs_browser)

    def skips_http(self, job_number: int) -> bool:
        return self.needs_browser and job_number % SAMPLE_EVERY != 0
