"""Invents the demo site's stories. The same arguments always give the same stories."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

SECTIONS = {
    "Business": "/news/business",
    "Health": "/news/health",
    "Europe": "/news/world/europe",
    "Technology": "/news/technology",
}
_WHO = ("Harbour pilots", "Beekeepers", "Night-bus drivers", "Librarians", "Café owners", "Rowers")
_DID = ("welcome", "question", "test", "delay", "map out", "vote on")
_WHAT = ("a tidal clock", "the £4m footbridge", "a seed exchange", "quieter bells", "a new ferry")
_WHERE = ("Ottermouth", "Little Quill", "Saltwick", "Fernby", "Upper Marrow")
_WHY = (
    "after a survey that took most of the winter",
    "although the cost is still a matter of some dispute",
    "because the old arrangement no longer suited anyone",
    "while the council waits for a second opinion",
)
_DESKS = ("Harbour Desk", "Valley Desk", "Night Desk")


@dataclass(frozen=True)
class Story:
    """An invented news article."""

    id: str
    path: str
    title: str
    paragraphs: tuple[str, ...]
    authors: tuple[str, ...]
    published_at: datetime
    updated_at: datetime
    section: str
    topics: tuple[str, ...]

    def fields(self) -> dict[str, object]:
        """What a correct record of this story holds."""
        return {
            "id": self.id,
            "title": self.title,
            "body": "\n\n".join(self.paragraphs),
            "authors": list(self.authors),
            "published_at": self.published_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
            "section": self.section,
            "topics": list(self.topics),
        }


def invent_story(number: int, day: date) -> Story:
    chance = random.Random(number)

    def event() -> str:
        who, did, what, where = map(chance.choice, (_WHO, _DID, _WHAT, _WHERE))
        return f"{who} {did} {what} in {where}"

    section = list(SECTIONS)[number % len(SECTIONS)]
    numbered = number % 3 == 2
    key = str(70_000_000 + number) if numbered else f"cdemo{number:05}o"
    published_at = datetime.combine(day, time(), UTC) + timedelta(minutes=chance.randrange(1200))
    return Story(
        id=key,
        path=f"/news/{section.lower()}-{key}" if numbered else f"/news/articles/{key}",
        title=event(),
        paragraphs=tuple(
            f"{event()}, {chance.choice(_WHY)}. {event()}, {chance.choice(_WHY)}."
            for _ in range(chance.randint(4, 9))
        ),
        authors=tuple(chance.sample(_DESKS, 1 + number % 2)),
        published_at=published_at,
        updated_at=published_at + timedelta(minutes=chance.randrange(200)),
        section=section,
        topics=tuple(chance.sample(_WHERE, 2)),
    )


def invent_stories(days: Iterable[date], per_day: int) -> list[Story]:
    dates = [day for day in days for _ in range(per_day)]
    return [invent_story(number, day) for number, day in enumerate(dates)]
