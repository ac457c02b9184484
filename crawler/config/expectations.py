"""The type of ``FLEET_EXPECT``."""

from typing import Any

from crawler.config.options import Dict, Integer, Number, Setting
from crawler.errors import ConfigError

_SHARE = Number(1, maximum=(1, "It is a share: 0.05 means 5%."))
_TERMS: dict[str, Setting[Any]] = {
    "min_records": Integer(0),
    "max_dead_share": _SHARE,
    "max_drop": _SHARE,
}


class Expectations(Dict):
    """What a good run looks like. ``policy/verdict.py`` holds a run to it."""

    def _parse(self, value: Any, name: str) -> dict[str, Any]:
        given = super()._parse(value, name)
        if unknown := [term for term in given if term not in _TERMS]:
            raise ConfigError(f"{name} has {unknown[0]!r}. Its keys are: {', '.join(_TERMS)}.")
        return {term: _TERMS[term].read(limit, f"{name}.{term}") for term, limit in given.items()}
