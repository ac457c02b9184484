"""What spiders put in ``meta`` and ``cb_kwargs``, as msgpack.

Reading imports nothing and runs no constructor: a class must already be loaded, and be of a kind
that holds plain data.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import getmembers, ismethod
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
from itemadapter import ItemAdapter
from scrapy import Item, Spider
from scrapy.http.headers import Headers
from scrapy.link import Link

_BASES: tuple[Any, ...] = (str, bytes, int, float, list)
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (dict, float, int, list, set, str)}


def _write_datetime(value: datetime) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _read_datetime(parts: list[Any]) -> datetime:
    moment = datetime.fromisoformat(parts[0])
    return moment.astimezone(ZoneInfo(parts[1])) if parts[1] else moment


def _write_defaultdict(value: defaultdict[Any, Any]) -> list[Any]:
    if value.default_factory not in _FACTORIES.values():
        raise TypeError("a defaultdict with a factory of its own")
    return [getattr(value.default_factory, "__name__", ""), dict(value)]


#: Extension code: class, writer, reader. The codes are stored: never renumber.
_PLAIN: dict[int, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    1: (tuple, list, tuple),
    2: (set, list, set),
    3: (frozenset, list, frozenset),
    4: (datetime, _write_datetime, _read_datetime),
    5: (date, date.isoformat, date.fromisoformat),
    6: (time, time.isoformat, time.fromisoformat),
    7: (timedelta, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)),
    8: (Decimal, str, Decimal),
    9: (UUID, str, UUID),
    10: (int, hex, lambda v: int(v, 16)),
    11: (OrderedDict, dict, OrderedDict),
    12: (Counter, dict, Counter),
    13: (defaultdict, _write_defaultdict, lambda v: defaultdict(_FACTORIES[v[0]], v[1])),
    14: (deque, lambda v: [list(v), v.maxlen], lambda v: deque(*v)),
    15: (type(Path()), str, Path),
    16: (Link, lambda v: [v.url, v.text, v.fragment, v.nofollow], lambda v: Link(*v)),
    17: (Headers, dict, Headers),
    18: (range, lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
}
_CODES = {kind: code for code, (kind, _, _) in _PLAIN.items()}
ITEM, _ENUM, _NAMED_TUPLE, _METHOD, _PAGE_METHOD = 32, 33, 34, 35, 36
_PAGE_METHOD_NAME = "scrapy_playwright.page:PageMethod"


def class_name(kind: type) -> str:
    if "<locals>" in kind.__qualname__:
        raise TypeError(f"{kind.__name__}, a class that is defined inside a function")
    return f"{kind.__module__}:{kind.__qualname__}"


def loaded_class(name: str, base: type = object) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, which a module can answer by importing.
        found = getattr(found, "__dict__", {}).get(part)
    if not isinstance(found, type) or not issubclass(found, base):
        raise ValueError(f"the class {name} is not loaded. Import it in the spider's module")
    return found


def _read_item(name: str, fields: dict[str, Any]) -> Any:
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
        item = kind.model_construct(**fields)
    else:
        item = object.__new__(kind)
        for field, value in fields.items():
            object.__setattr__(item, field, value)
    return item


class Values:
    """Msgpack for a spider's values. ``pack`` raises TypeError, and ``unpack`` ValueError."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._method_names: dict[Any, str] = {}
        # Making a packer costs more than most values. Nested values need one each.
        self._spare_packers: list[msgpack.Packer] = []

    def pack(self, value: Any) -> bytes:
        spare = self._spare_packers
        packer = spare.pop() if spare else msgpack.Packer(default=self._write, strict_types=True)
        try:
            packed: bytes = packer.pack(value)
        except (RecursionError, ValueError) as error:
            raise TypeError(f"a value that msgpack refuses ({error})") from None
        spare.append(packer)
        return packed

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed, ext_hook=self._read, strict_map_key=False)

    def method_name(self, method: Any) -> str:
        if getattr(method, "__self__", None) is not self._spider:
            raise TypeError(f"{method!r}, which is not a method of the spider")
        function = method.__func__
        if function not in self._method_names:
            # A decorator or an alias can hide the name that the spider knows it by.
            names = [function.__name__]
            if getattr(self._spider, names[0], None) != method:
                names = [name for name, own in getmembers(self._spider, ismethod) if own == method]
            if not names:
                raise TypeError(f"{method!r}, which the spider has under no name")
            self._method_names[function] = names[0]
        return self._method_names[function]

    def method(self, name: str) -> Any:
        method = None if name.startswith("__") else getattr(self._spider, name, None)
        if not ismethod(method):
            raise ValueError(f"the spider has no method {name!r}")
        return method

    def _write(self, value: Any) -> Any:
        kind = type(value)
        parts: Any
        if code := _CODES.get(kind):
            parts = _PLAIN[code][1](value)
        elif isinstance(value, Enum):
            code, parts = _ENUM, [class_name(kind), value.name]
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            code, parts = _NAMED_TUPLE, [class_name(kind), list(value)]
        elif f"{kind.__module__}:{kind.__name__}" == _PAGE_METHOD_NAME:
            if not isinstance(value.method, str):
                raise TypeError("a PageMethod of a function. Name a method of the page instead")
            code, parts = _PAGE_METHOD, [value.method, value.args, value.kwargs]
        elif ItemAdapter.is_item(value):
            code, parts = ITEM, [class_name(kind), dict(ItemAdapter(value))]
        elif ismethod(value):
            code, parts = _METHOD, self.method_name(value)
        else:
            # Such as lxml's strings, which are str with a link to their element.
            for base in _BASES:
                if isinstance(value, base):
                    return base(value)
            raise TypeError(f"a value of type {kind.__name__}")
        return msgpack.ExtType(code, self.pack(parts))

    def _read(self, code: int, packed: bytes) -> Any:
        parts = self.unpack(packed)
        if code in _PLAIN:
            return _PLAIN[code][2](parts)
        if code == ITEM:
            return _read_item(*parts)
        if code == _ENUM:
            return loaded_class(parts[0], Enum)[parts[1]]
        if code == _NAMED_TUPLE:
            return tuple.__new__(loaded_class(parts[0], tuple), parts[1])
        if code == _METHOD:
            return self.method(parts)
        if code == _PAGE_METHOD:
            return loaded_class(_PAGE_METHOD_NAME)(parts[0], *parts[1], **parts[2])
        raise ValueError(f"it holds a kind of value ({code}) from a newer scrapy-fleet")
