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
    return (
        f"local function {name}()\n{_parts(parts)}\n"
        f"local built = <{name}>\n{name} = function() return built end\nreturn built\nend"
    )


def _exports(name: str, source: str) -> str:
    """A table of the functions that ``source`` reaches as ``name().function``."""
    functions = sorted(set(re.findall(rf"\b{name}\(\)\.(\w+)", source)))
    return "{" + ", ".join(f"{function} = {function}" for function in functions) + "}"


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
    whole = _expand(name)
    source = re.sub(r"(?<=local built = )<(\w+)>", lambda match: _exports(match[1], whole), whole)
    return Script(source, hashlib.sha1(source.encode()).hexdigest())


@cache
def commands() -> list[str]:
    """The commands that the scripts may call, among a few other words in capitals."""
    folder = files("crawler.frontier").joinpath("lua")
    scripts = [file.name.removesuffix(".lua") for file in folder.iterdir() if file.is_file()]
    sources = "".join(load(name).source for name in scripts)
    return sorted(set(re.findall(r"'([A-Z][A-Z_]+)'", sources)))
