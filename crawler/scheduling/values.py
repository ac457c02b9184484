"""What spiders put in ``meta`` and ``cb_kwargs``, as msgpack.

Writing refuses whatever would not come back the same. Reading imports nothing and runs no
constructor: a class must already be loaded, and be of a kind that holds plain data.
"""

import re
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from inspect import getmembers, ismethod
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
from itemadapter import ItemAdapter
from scrapy import Spider
from scrapy.http.headers import Headers
from scrapy.link import Link

from crawler.scheduling.objects import (
    NotInSpider,
    class_name,
    item_class_name,
    loaded_class,
    read_item,
    refuse_extras,
    state_of,
    write_item,
)

_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (dict, float, int, list, set, str)}
_FACTORIES[""] = None
_LOOKED_AT = frozenset({dict, list, bytearray, memoryview, msgpack.ExtType})
#: Half of an emoji, as a JSON string that was cut may hold.
_SURROGATE = re.compile("[\ud800-\udfff]")
#: Levels of lists and dicts, and of other values, which each take much of the C stack to read.
_DEEPEST_PLAIN, _DEEPEST = 250, 100


class DefaultSlot(str):
    """A ``download_slot`` that nobody chose. A request that copies it is not bound by it."""

    __slots__ = ()


def _check_clock(value: datetime | time, back: datetime | time) -> None:
    """A zone with one offset, such as dateutil's, may come back as a ``datetime.timezone``."""
    if value.tzinfo is back.tzinfo or value.tzinfo is None:
        is_same_zone = True
    else:
        is_fixed = value.tzinfo.utcoffset(None) is not None
        is_same_zone = is_fixed and value.tzname() in {None, back.tzname()}
    if not is_same_zone or (value.isoformat(), value.fold) != (back.isoformat(), back.fold):
        raise TypeError(f"{value!r}, whose zone or fold would change")


def _write_time(value: time) -> str:
    _check_clock(value, time.fromisoformat(value.isoformat()))
    return value.isoformat()


def _write_datetime(value: datetime) -> list[Any]:
    parts = [value.isoformat(), getattr(value.tzinfo, "key", None)]
    if value.tzinfo or value.fold:
        _check_clock(value, _read_datetime(parts))
    return parts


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
    6: (time, _write_time, time.fromisoformat),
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
    19: (ChainMap, lambda v: v.maps, lambda v: ChainMap(*v)),
}
#: The attributes that some of those have when nobody has added or changed one.
_USUAL_STATE: dict[type, dict[str, Any]] = {
    OrderedDict: {},
    Counter: {},
    Headers: {"encoding": "utf-8"},
}
_CODES = {kind: code for code, (kind, _, _) in _PLAIN.items()}
ITEM, _ENUM, _NAMED_TUPLE, _METHOD, _PAGE_METHOD = 32, 33, 34, 35, 36
_FLAGS, _BYTEARRAY, _BROKEN_TEXT = 37, 38, 39
_PAGE_METHOD_NAME = "scrapy_playwright.page:PageMethod"


def _is_exact(value: Any, depth: int = 0) -> bool:
    """Whether it has nothing that msgpack would write as another type without asking us."""
    if depth > _DEEPEST_PLAIN:
        raise TypeError("a value that holds itself, or is nested too deeply")
    for part in value.values() if type(value) is dict else value:
        kind = type(part)
        if kind in _LOOKED_AT and (kind not in (dict, list) or not _is_exact(part, depth + 1)):
            return False
    return True


def _exact(value: Any) -> Any:
    """Replaces what msgpack would write as another type, or not at all."""
    kind = type(value)
    if kind is dict:
        return {_exact(key): _exact(part) for key, part in value.items()}
    if kind is list:
        return [_exact(part) for part in value]
    if kind is bytearray:
        return msgpack.ExtType(_BYTEARRAY, msgpack.packb(value))
    if kind is str and _SURROGATE.search(value):
        return msgpack.ExtType(_BROKEN_TEXT, msgpack.packb(value.encode(errors="surrogatepass")))
    if kind in _LOOKED_AT:
        raise TypeError(f"a value of type {kind.__name__}")
    return value


class Values:
    """Msgpack for a spider's values. ``pack`` raises TypeError, and ``unpack`` ValueError."""

    def __init__(self, spider: Spider) -> None:
        self._spider = spider
        self._method_names: dict[Any, str] = {}
        # Making a packer costs more than most values. Nested values need one each.
        self._spare_packers: list[msgpack.Packer] = []
        self._item_names: dict[type, str] = {}
        self._depth = 0

    def pack(self, value: Any, own: tuple[Any, ...] | None = None) -> bytes:
        """``own`` names the parts that are the spider's, which saves checking the others."""
        if self._depth > _DEEPEST:
            raise TypeError("a value that holds itself, or is nested too deeply")
        spare = self._spare_packers
        packer = spare.pop() if spare else msgpack.Packer(default=self._write, strict_types=True)
        self._depth += 1
        try:
            is_exact = own == () or _is_exact((value,) if own is None else own)
            try:
                packed: bytes = packer.pack(value if is_exact else _exact(value))
            except UnicodeEncodeError:
                packed = packer.pack(_exact(value))
        except TypeError:
            raise
        except Exception as error:
            raise TypeError(f"a value that cannot be written ({error!r})") from None
        finally:
            self._depth -= 1
        spare.append(packer)
        return packed

    def unpack(self, packed: bytes) -> Any:
        return msgpack.unpackb(packed, ext_hook=self._read, strict_map_key=False)

    def method_name(self, method: Any) -> str:
        if getattr(method, "__self__", None) is not self._spider or not ismethod(method):
            raise TypeError(f"{method!r}, which is not a method of the spider")
        function = method.__func__
        if function not in self._method_names:
            # A decorator or an alias can hide the name that the spider knows it by.
            names = [function.__name__]
            if getattr(self._spider, names[0], None) != method:
                names = [name for name, own in getmembers(self._spider, ismethod) if own == method]
            if not names or names[0].startswith("__"):
                raise TypeError(f"{method!r}, which the spider has under no name")
            self._method_names[function] = names[0]
        return self._method_names[function]

    def method(self, name: str) -> Any:
        method = None if name.startswith("__") else getattr(self._spider, name, None)
        if ismethod(method):
            return method
        problem = f"the spider has no method {name!r}"
        if name.startswith("__") or not name.isidentifier():
            raise ValueError(problem)
        advice = (
            f"If it was renamed, keep the old name as an alias: `{name} = new_name` in the class"
        )
        raise NotInSpider(name, problem, advice)

    def _write(self, value: Any) -> Any:
        kind = type(value)
        parts: Any
        if code := _CODES.get(kind):
            if kind in _USUAL_STATE and state_of(value) != _USUAL_STATE[kind]:
                refuse_extras(value, state_of(value))
            parts = _PLAIN[code][1](value)
        elif name := self._item_names.get(kind):
            code, parts = ITEM, write_item(name, value)
        elif isinstance(value, Flag) and value.name not in kind.__members__:
            code, parts = _FLAGS, [class_name(kind), value.value]
        elif isinstance(value, Enum):
            if value.name not in kind.__members__:
                raise TypeError(f"{value!r}, which is not a member of its enum")
            code, parts = _ENUM, [class_name(kind), value.name]
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            refuse_extras(value, state_of(value))
            code, parts = _NAMED_TUPLE, [class_name(kind), list(value)]
        elif f"{kind.__module__}:{kind.__name__}" == _PAGE_METHOD_NAME:
            if not isinstance(value.method, str):
                raise TypeError("a PageMethod of a function")
            code, parts = _PAGE_METHOD, [value.method, value.args, value.kwargs]
        elif ItemAdapter.is_item(value):
            name = self._item_names[kind] = item_class_name(kind)
            code, parts = ITEM, write_item(name, value)
        elif ismethod(value):
            code, parts = _METHOD, self.method_name(value)
        elif kind is DefaultSlot or (kind.__module__ == "lxml.etree" and isinstance(value, str)):
            # What an XPath gives is text, with a link to its element.
            return str(value)
        else:
            raise TypeError(f"a value of type {kind.__name__}")
        return msgpack.ExtType(code, self.pack(parts))

    def _read(self, code: int, packed: bytes) -> Any:
        parts = self.unpack(packed)
        if code in _PLAIN:
            return _PLAIN[code][2](parts)
        if code == ITEM:
            return read_item(*parts)
        if code == _ENUM:
            if (member := loaded_class(parts[0], Enum).__members__.get(parts[1])) is None:
                problem = f"the enum {parts[0]} has no member {parts[1]}"
                raise NotInSpider(parts[1], problem, "Keep the old name as an alias")
            return member
        if code == _FLAGS:
            return loaded_class(parts[0], Flag)(parts[1])
        if code == _BYTEARRAY and isinstance(parts, bytes):
            return bytearray(parts)
        if code == _BROKEN_TEXT:
            return parts.decode(errors="surrogatepass")
        if code == _NAMED_TUPLE:
            return tuple.__new__(loaded_class(parts[0], tuple), parts[1])
        if code == _METHOD:
            return self.method(parts)
        if code == _PAGE_METHOD:
            return loaded_class(_PAGE_METHOD_NAME)(parts[0], *parts[1], **parts[2])
        problem = f"it holds a kind of value ({code}) from a newer scrapy-fleet"
        raise NotInSpider(f"value-{code}", problem, "Upgrade this worker")
