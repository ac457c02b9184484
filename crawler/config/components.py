"""Puts components into a project's settings without losing what the project chose."""

from typing import Any

from scrapy.settings import Settings

from crawler.config.fleet import class_path


def force(settings: Settings, name: str, value: Any) -> None:
    settings.set(name, value, settings.getpriority(name) or 0)


def add(settings: Settings, name: str, component: str, order: int) -> None:
    """Add to the base list, so that the project's own list can still move or remove it."""
    force(settings, f"{name}_BASE", settings.getdict(f"{name}_BASE") | {component: order})


def replace(settings: Settings, name: str, stock: str, ours: str | None) -> bool:
    """Put ``ours`` where Scrapy's component is. False if the project has taken that out."""
    own = settings.getdict(name)
    listed = {key: order for key, order in own.items() if class_path(key) == stock}
    order = next(iter(listed.values())) if listed else settings.getdict(f"{name}_BASE").get(stock)
    if order is None:
        return False
    force(settings, name, own | dict.fromkeys(listed or [stock]))
    if ours:
        add(settings, name, ours, order)
    return True
