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


class SpiderArguments:
    def __init__(self, spider: Spider, passed: dict[str, Any]) -> None:
        self._spider = spider
        self._applied = _plain(passed)
        self._local = {name: value for name, value in passed.items() if name not in self._applied}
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
        wanted = self.resolved if run.resolved is None else _plain(run.resolved)
        if wanted != self._applied:
            try:
                # Scrapy made the spider before any add-on could ask Redis.
                type(self._spider).__init__(self._spider, **self._local, **wanted)
            except TypeError as error:
                raise ConfigError(
                    f"The spider cannot adopt the run's arguments ({error}). "
                    f"Pass them: {_show(wanted)}"
                ) from None
            self._applied = wanted
