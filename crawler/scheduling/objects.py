"""A spider's own classes and items, as names and fields that another worker can read."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Item


class NotInSpider(ValueError):
    """A job names something that this worker's code lacks, and that another's may have."""

    def __init__(self, name: str, problem: str, advice: str) -> None:
        super().__init__(problem)
        self.name, self.advice = name, advice


def state_of(value: object) -> dict[str, Any]:
    """An object's own attributes, those in slots included."""
    state: Any = object.__getstate__(value)
    return (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}


def class_name(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    with suppress(NotInSpider):
        if loaded_class(name) is kind:
            return name
    raise TypeError(f"{kind.__name__}, a class that is not at the top of a module under that name")


def loaded_class(name: str, base: type = object) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, which a module can answer by importing.
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type):
        advice = "Keep it under that name, and import it in the spider's module"
        raise NotInSpider(path, f"the class {name} is not loaded", advice)
    if not issubclass(found, base):
        raise ValueError(f"{name} is not a {base.__name__}")
    return found


def refuse_extras(value: object, names: Iterable[str]) -> None:
    if extras := ", ".join(sorted(names)):
        raise TypeError(f"a {type(value).__name__} with attributes beside its fields ({extras})")


def item_class_name(kind: type) -> str:
    for base in kind.__mro__:
        if base.__module__ in {"builtins", "collections"} and base not in {dict, object}:
            raise TypeError(f"a {kind.__name__}, which is a subclass of {base.__name__}")
    return class_name(kind)


def write_item(name: str, item: Any) -> list[Any]:
    kind, state = type(item), state_of(item)
    if isinstance(item, Item):
        fields = state.get("_values", {})
        if len(state) > 1:
            refuse_extras(item, state.keys() - {"_values"})
        if kind.__setitem__ is not Item.__setitem__ and dict(read_item(name, fields)) != fields:
            raise TypeError(f"a {kind.__name__}, which changes the values that it is given")
        return [name, fields]
    fields = dict(dict.items(item) if isinstance(item, dict) else ItemAdapter(item))
    if isinstance(item, dict):
        refuse_extras(item, state)
    elif hasattr(kind, "model_construct"):
        given = state.get("__pydantic_fields_set__", state.get("__fields_set__", set(fields)))
        refuse_extras(
            item, (own for own in state.keys() - fields if state[own] not in ({}, None, given))
        )
        if given != set(fields):
            return [name, fields, given]
    else:
        refuse_extras(item, state.keys() - fields)
    return [name, fields]


def read_item(name: str, fields: dict[str, Any], given: set[str] | None = None) -> Any:
    kind = loaded_class(name)
    if issubclass(kind, Item):
        item = kind.__new__(kind)
        Item.__init__(item, fields)
    elif issubclass(kind, dict):
        item = dict.__new__(kind)
        dict.update(item, fields)
    elif not ItemAdapter.is_item_class(kind):
        raise ValueError(f"{name} is not an item class")
    elif hasattr(kind, "model_construct"):
        item = kind.model_construct(given, **fields)
    else:
        item = object.__new__(kind)
        for field, value in fields.items():
            object.__setattr__(item, field, value)
    return item
