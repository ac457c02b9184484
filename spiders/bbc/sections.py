"""Sections. Each is a path on the site: a service such as ``sport``, or ``news/health``."""

import re
from difflib import get_close_matches

from crawler.errors import ConfigError

ALL = "all"
_SERVICES = """news sport culture future travel worklife newsround weather cymrufyw naidheachdan
    afaanoromoo afrique amharic arabic azeri bengali burmese gahuza gujarati hausa hindi igbo
    indonesia japanese korean kyrgyz marathi mundo nepali pashto persian pidgin polska portuguese
    punjabi russian serbian sinhala somali swahili tajik tamil telugu thai tigrinya turkce ukchina
    ukrainian urdu uzbek vietnamese yoruba zhongwen""".split()  # noqa: SIM905
_NEWS = """business education england entertainment_and_arts health northern_ireland politics
    science_and_environment scotland technology uk wales world world/africa world/asia
    world/australia world/europe world/latin_america world/middle_east
    world/us_and_canada""".split()  # noqa: SIM905


def _plain(text: str) -> str:
    """The site spells one section as US & Canada, us_and_canada and us-canada."""
    return "".join(word for word in re.findall(r"[^\W_]+", text.lower()) if word != "and")


_BY_NAME = (
    {_plain(path.rpartition("/")[2]): f"news/{path}" for path in _NEWS}
    | {"science": "news/science_and_environment", "entertainment": "news/entertainment_and_arts"}
    | {name: name for name in (*_SERVICES, ALL)}
)


def parse_sections(text: str) -> tuple[str, ...]:
    chosen = set()
    for name in filter(None, (part.strip(" /").lower() for part in re.split("[,;]", text))):
        if re.fullmatch(r"[\w-]+(/[\w-]+)+", name) and name.partition("/")[0] in _SERVICES:
            chosen.add(name)
        elif _plain(name) in _BY_NAME:
            chosen.add(_BY_NAME[_plain(name)])
        else:
            close = get_close_matches(_plain(name), _BY_NAME, 1)
            raise ConfigError(
                f"sections has {name!r}, which is no section. "
                + (f"Did you mean {_BY_NAME[close[0]]}? " if close else "")
                + "Give all, or paths such as news, sport, mundo or news/health, with commas."
            )
    return (ALL,) if ALL in chosen else tuple(sorted(chosen or {"news"}))


def may_hold(sections: tuple[str, ...], service: str) -> bool:
    """An article's address shows only its service. Its page tells the rest."""
    return any(section.partition("/")[0] in (ALL, service) for section in sections)


def holds(section: str, path: str, name: str | None) -> bool:
    """Whether an article filed under ``path``, and labelled ``name``, belongs to ``section``."""
    if path == "news" and (known := _BY_NAME.get(_plain(name or ""), "")).startswith("news/"):
        path = known  # Without its JSON, a page gives only the name.
    wanted, filed = ([_plain(part) for part in each.split("/")] for each in (section, path))
    if section == ALL or filed[: len(wanted)] == wanted:
        return True
    return filed[0] == wanted[0] and _plain(name or "") == wanted[-1]


def feed_paths(sections: tuple[str, ...]) -> list[str]:
    return [f"/{path}/rss.xml" for path in (("news", "sport") if ALL in sections else sections)]
