"""Functions in scrapy-playwright's meta, as names that another worker can look up."""

import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from scrapy import Spider

INIT, METHODS, HANDLERS = (
    f"playwright_page_{name}" for name in ("init_callback", "methods", "event_handlers")
)
# Tells a name of ours from the name of a method of the page, or of the spider.
_MARK = "fleet:"


def _package(module: str) -> str:
    return module.partition(".")[0]


def _name(function: Any, spider: Spider) -> Any:
    if not callable(function):
        return function
    if getattr(function, "__self__", None) is spider:
        name = f"{_MARK}{function.__name__}"
    else:
        name = f"{_MARK}{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"
    return name if _find(name, spider) == function else function


def _find(name: str, spider: Spider) -> Any:
    """Imports nothing, and reaches only the project's own code: the name comes from Redis."""
    module, _, last = name.removeprefix(_MARK).rpartition(".")
    if not module:
        method = None if last.startswith("__") else getattr(spider, last, None)
        return method if inspect.ismethod(method) else None
    function = getattr(sys.modules.get(module), "__dict__", {}).get(last)
    is_own = _package(getattr(function, "__module__", "")) == _package(type(spider).__module__)
    return function if inspect.isfunction(function) and is_own else None


def _function(name: Any, spider: Spider, always: bool = False) -> Any:
    if not isinstance(name, str) or not (always or name.startswith(_MARK)):
        return name
    if (function := _find(name, spider)) is None:
        raise ValueError(
            f"{name.removeprefix(_MARK)} must be a function of the spider's own package, in a "
            "module that the spider imports"
        )
    return function


def page_methods(meta: dict[str, Any]) -> Iterable[Any]:
    steps = meta.get(METHODS) or ()
    return steps.values() if isinstance(steps, dict) else steps


def _change_handlers(meta: dict[str, Any], change: Callable[[Any], Any]) -> None:
    if handlers := meta.get(HANDLERS):
        meta[HANDLERS] = {event: change(handler) for event, handler in handlers.items()}


def name_callables(meta: dict[str, Any], spider: Spider) -> None:
    """One that has no such name stays, and makes its request local. The spider's own are kept."""

    def named(step: Any) -> Any:
        if not callable(getattr(step, "method", None)):
            return step
        return type(step)(_name(step.method, spider), *step.args, **step.kwargs)

    if meta.get(INIT):
        meta[INIT] = _name(meta[INIT], spider)
    _change_handlers(meta, lambda handler: _name(handler, spider))
    if isinstance(steps := meta.get(METHODS), dict):
        meta[METHODS] = {key: named(step) for key, step in steps.items()}
    elif steps:
        meta[METHODS] = [named(step) for step in steps]


def find_callables(meta: dict[str, Any], spider: Spider) -> None:
    """The reverse. Raises ValueError for a name that stands for nothing here."""
    if meta.get(INIT):
        meta[INIT] = _function(meta[INIT], spider, always=True)
    _change_handlers(meta, lambda handler: _function(handler, spider))
    for step in page_methods(meta):
        if hasattr(step, "method"):
            step.method = _function(step.method, spider)
