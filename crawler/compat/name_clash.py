"""Makes way for a user's own Scrapy project that is also named ``crawler``, or names the clash.

Scrapy puts a project's folder last on ``sys.path``, so this package would be found instead.
"""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from pkgutil import iter_modules
from typing import NoReturn

ADVICE = (
    "The project in {} is named `crawler`, as scrapy-fleet's own package is. It runs under plain "
    "`scrapy`, but cannot use scrapy-fleet. Rename its folder, and that name in scrapy.cfg, in its "
    "settings and in its imports."
)
_HIDDEN = (
    "{} cannot be imported, since scrapy-fleet's own package is also named `crawler` and is found "
    "first. Rename yours, and that name in your settings and imports."
)
# Another copy of scrapy-fleet, such as a checkout, is not a user's project.
_OUR_MODULES = {"addon", "frontier", "outcomes"}


def _namesakes(folders: Iterable[str]) -> Iterator[tuple[ModuleSpec, set[str]]]:
    """Each package or module ``crawler`` of the user's, with the names of the modules in it."""
    for folder in folders:
        if spec := PathFinder.find_spec("crawler", [folder]):
            modules = {one.name for one in iter_modules(spec.submodule_search_locations or [])}
            if (spec.origin or modules) and not modules >= _OUR_MODULES:
                yield spec, modules


def warn_of_hidden_code(folders: Iterable[str]) -> None:
    """We cannot make way for code that is no project, since the project may use the add-on."""
    for spec, _ in _namesakes(folders):
        place = next(iter(spec.submodule_search_locations or ()), spec.origin)
        warnings.warn(_HIDDEN.format(place), stacklevel=1)


def hidden_project(folders: Iterable[str]) -> ModuleSpec | None:
    """The user's package ``crawler`` in one of ``folders``, if Scrapy's settings are in it."""
    package, _, inner = os.environ.get("SCRAPY_SETTINGS_MODULE", "").partition(".")
    for spec, modules in _namesakes(folders if package == "crawler" else ()):
        if inner.partition(".")[0] in modules:
            return spec
    return None


def make_way(our_names: list[str]) -> bool:
    """While ``crawler`` is being imported, put a hidden project in its place. True if so."""
    if Path(sys.argv[0]).name == "fleet" or "crawler.cli" in sys.orig_argv:
        return False  # It looks for itself, once it has found the project.
    if not (spec := hidden_project(sys.path)):
        warn_of_hidden_code(sys.path)
        return False

    def explain(name: str) -> NoReturn:
        if name in our_names:
            raise ImportError(ADVICE.format(*theirs.__path__))
        raise AttributeError(f"module 'crawler' has no attribute {name!r}")

    for name in [name for name in sys.modules if name.startswith("crawler.")]:
        del sys.modules[name]
    # An import gives whatever is in sys.modules when the module's code has run.
    sys.modules["crawler"] = theirs = module_from_spec(spec)
    vars(theirs)["__getattr__"] = explain
    if spec.loader:
        spec.loader.exec_module(theirs)
    return True
