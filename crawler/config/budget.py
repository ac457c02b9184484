"""The type of ``FLEET_BUDGET``."""

from typing import Any

from crawler.config.options import Dict, Duration, Integer, Setting
from crawler.errors import ConfigError

_PAGES = Integer(0, minimum=1, maximum=(10**13, "Leave it out for no limit."))
_LIMITS: dict[str, Setting[Any]] = {
    "pages": _PAGES,
    "pages_per_host": _PAGES,
    "time": Duration(0, minimum=0.1),
}


class Limits(Dict):
    """The fields of a ``policy.budget.RunBudget``. A key whose value is null sets no limit."""

    def _parse(self, value: Any, name: str) -> dict[str, Any]:
        given = super()._parse(value, name)
        if unknown := [key for key in given if key not in _LIMITS]:
            raise ConfigError(f"{name} has {unknown[0]!r}. Its keys are: {', '.join(_LIMITS)}.")
        return {key: _LIMITS[key].read(most, f"{name}.{key}") for key, most in given.items()}
