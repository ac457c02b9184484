"""Tells Scrapy's own code from what a project or another tool has put in its place."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any


def is_stock(owner: object, *names: str) -> bool:
    """Whether none of these methods or properties is overridden, patched or wrapped."""
    return all(_is_stock(getattr(owner, name, None)) for name in names)


def _is_stock(member: Any) -> bool:
    # By exact type, since a tracing tool's proxy passes for what it wraps.
    if type(member) is property:
        return _is_stock(member.fget)
    if type(member) is MethodType:
        return _is_stock(member.__func__)
    if type(member) is not FunctionType:
        return False
    if not member.__globals__.get("__name__", "").startswith(("scrapy.", "parsel.", "twisted.")):
        return False
    # Their decorators, such as inlineCallbacks, may be around a project's code.
    return not hasattr(member, "__wrapped__") or _is_stock(member.__wrapped__)


def without_spider_check(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method without Scrapy's check for a ``spider`` argument, for callers that pass none."""
    wrapper: Any = getattr(method, "__func__", None)
    name = getattr(getattr(wrapper, "__code__", None), "co_qualname", "")
    if isinstance(method, MethodType) and name.startswith("_warn_spider_arg."):
        return MethodType(wrapper.__wrapped__, method.__self__)
    return method


def replace(component: object, **methods: Callable[..., object]) -> None:
    vars(component).update(methods)
