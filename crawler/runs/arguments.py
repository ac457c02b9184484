"""A run's spider arguments: the first worker's are recorded, and the others adopt them."""

import json
from typing import Any

from scrapy import Spider

from crawler.errors import ConfigError
from crawler.frontier.runs import Arguments, Run

#: Scrapyd's names for one process and for its egg.
_PER_WORKER = ("_job", "_version")


def _plain(arguments: dict[str, Any]) -> Arguments:
    """Leaves out objects that a script passed in, which stay this worker's own."""
    plain = {}
    for name, value in arguments.items():
        try:
            plain[name] = json.loads(json.dumps(value))
        except (TypeError, ValueError):
            continue
    return {name: value for name, value in plain.items() if name not in _PER_WORKER}


def _show(arguments: Arguments | None) -> str:
    return " ".join(f"-a {name}={value}" for name, value in (arguments or {}).items()) or "none"


class AppliedArguments:
    """The arguments that a live spider has, which start as those that it was made with."""

    def __init__(self, spider: Spider, passed: dict[str, Any]) -> None:
        self._spider = spider
        self._passed = passed
        #: The spider's attributes as ``from_crawler`` left them, and as ``__init__`` alone does.
        self._as_made = {name: _copied(value) for name, value in vars(spider).items()}
        self._bare: dict[str, Any] | None = None
        self._applied = _plain(passed)
        self._local = {name: value for name, value in passed.items() if name not in self._applied}

    def apply(self, wanted: Arguments) -> None:
        """Calls the spider's ``__init__`` again, and keeps what ``from_crawler`` did."""
        if wanted == self._applied:
            return
        kind, attributes = type(self._spider), vars(self._spider)
        try:
            if self._bare is None:
                self._bare = vars(kind(**self._passed))
            for name in self._applied.keys() - wanted.keys():
                attributes.pop(name, None)
            kind.__init__(self._spider, **self._local, **wanted)
        except TypeError as error:
            raise ConfigError(
                f"The spider cannot adopt the run's arguments ({error}). Pass them: {_show(wanted)}"
            ) from None
        _restore(attributes, self._bare, self._as_made)
        self._applied = wanted


class SpiderArguments(AppliedArguments):
    """This worker's ``-a`` arguments, and those that its spider has adopted from the run."""

    def __init__(self, spider: Spider, passed: dict[str, Any]) -> None:
        super().__init__(spider, passed)
        self.given = self.resolved = self._applied
        if resolve := getattr(spider, "run_arguments", None):
            self.given, self.resolved = map(_plain, resolve(dict(self._applied)))

    def suit(self, run: Run) -> bool:
        if run.given is None or not self.given:
            return True
        # A run that an earlier release opened may hold a _version.
        return self.given == _plain(run.given) or self.resolved == _plain(run.resolved or {})

    def refusal(self, run: Run, crawl: str) -> ConfigError:
        return ConfigError(
            f"The crawl {crawl} has an unfinished run with other arguments ({_show(run.resolved)}) "
            f"than this worker's ({_show(self.given)}). Leave yours out to join it, set "
            f"FLEET_CRAWL to another name to run both, or forget it with `fleet reset {crawl}`."
        )

    def adopt(self, run: Run) -> None:
        """Scrapy made the spider before Redis could be asked."""
        self.apply(self.resolved if run.resolved is None else _plain(run.resolved))


def _restore(
    new: dict[Any, Any], bare: dict[Any, Any], made: dict[Any, Any], depth: int = 2
) -> None:
    """Put back in ``new`` what ``from_crawler`` did, which is how ``made`` differs from ``bare``.

    A value that the run's arguments changed stays, and so does the rest of what ``__init__`` reset.
    """
    for name, value in made.items():
        if name not in bare:
            new.setdefault(name, value)
        elif name not in new:
            continue
        elif _same(new[name], bare[name]):
            if not _same(value, bare[name]):
                new[name] = _copied(value)
        elif depth:
            # A dict of headers or an API client, with a key added to it.
            parts = [getattr(one, "__dict__", one) for one in (new[name], bare[name], value)]
            if all(isinstance(part, dict) for part in parts):
                _restore(parts[0], parts[1], parts[2], depth - 1)


def _same(one: Any, other: Any) -> bool:
    try:
        is_twin = type(one) is type(other) and type(one).__eq__ is object.__eq__
        return bool(one == other or (is_twin and vars(one) == vars(other)))
    except Exception:  # Arrays and data frames have no truth value.
        return False


def _copied(value: Any) -> Any:
    """So that what one run gathers in a container is not restored for the next."""
    return value.copy() if isinstance(value, dict | list | set) else value
