"""Loads the Lua scripts, from a folder or from a zipped egg."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    """A Lua script with its includes filled in, and the hash that ``EVALSHA`` takes."""

    source: str
    sha: str


def _read(path: str) -> str:
    return files("crawler.frontier").joinpath(f"lua/{path}.lua").read_text(encoding="utf-8")


def _parts(names: str) -> str:
    return "\n".join(_expand(f"parts/{name}") for name in names.split())


def _lazy(name: str, parts: str) -> str:
    source = _parts(parts)
    functions = re.findall(r"^local function (\w+)", source, flags=re.MULTILINE)
    fields = ", ".join(f"{function} = {function}" for function in functions)
    return (
        f"local function {name}()\n{source}\n"
        f"local built = {{{fields}}}\n{name} = function() return built end\nreturn built\nend"
    )


def _expand(path: str) -> str:
    """A line ``--@include a b`` stands for the files ``parts/a.lua`` and ``parts/b.lua``.

    Redis builds a script's functions anew at every call. With ``--@lazy name: a b`` only a call
    that needs those of the two files builds them, and it reaches them as ``name().function``.
    """
    return re.sub(
        r"^--@(?:include|lazy (\w+):) (.+)$",
        lambda match: _lazy(match[1], match[2]) if match[1] else _parts(match[2]),
        _read(path),
        flags=re.MULTILINE,
    )


@cache
def load(name: str) -> Script:
    source = _expand(name)
    return Script(source, hashlib.sha1(source.encode()).hexdigest())


@cache
def commands() -> list[str]:
    """The commands that the scripts may call, among a few other words in capitals."""
    folder = files("crawler.frontier").joinpath("lua")
    scripts = [file.name.removesuffix(".lua") for file in folder.iterdir() if file.is_file()]
    sources = "".join(load(name).source for name in scripts)
    return sorted(set(re.findall(r"'([A-Z][A-Z_]+)'", sources)))
