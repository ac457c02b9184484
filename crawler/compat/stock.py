"""Tells Scrapy's own code from what a project or another tool has put in its place."""

from collections.abc import Callable
from types import MethodType
from typing import Any


def is_stock(owner: object, *names: str) -> bool:
    """Whether none of these methods or properties is overridden, patched or wrapped."""
    for name in names:
        member = getattr(owner, name, None)
        module = getattr(getattr(member, "fget", member), "__globals__", {}).get("__name__", "")
        if not module.startswith(("scrapy.", "parsel.", "twisted.")):
            return False
    return True


def without_spider_check(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method without Scrapy's check for a ``spider`` argument, for callers that pass none."""
    wrapper: Any = getattr(method, "__func__", None)
    name = getattr(getattr(wrapper, "__code__", None), "co_qualname", "")
    if isinstance(method, MethodType) and name.startswith("_warn_spider_arg."):
        return MethodType(wrapper.__wrapped__, method.__self__)
    return method


def replace(component: object, **methods: Callable[..., object]) -> None:
    vars(component).update(methods)
