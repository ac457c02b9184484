"""Makes way for a user's own Scrapy project that is also named ``crawler``.

Scrapy puts a project's folder last on ``sys.path``, so this package would be found instead.
"""

import os
import sys
from collections.abc import Iterable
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
# Another copy of scrapy-fleet, such as a checkout, is not a user's project.
_OUR_MODULES = {"addon", "frontier", "outcomes"}


def hidden_project(folders: Iterable[str]) -> ModuleSpec | None:
    """The user's package ``crawler`` in one of ``folders``, if Scrapy's settings are in it."""
    package, _, inner = os.environ.get("SCRAPY_SETTINGS_MODULE", "").partition(".")
    for folder in folders if package == "crawler" else ():
        if spec := PathFinder.find_spec(package, [folder]):
            modules = {one.name for one in iter_modules(spec.submodule_search_locations or [])}
            if inner.partition(".")[0] in modules and not modules >= _OUR_MODULES:
                return spec
    return None


def make_way(our_names: list[str]) -> bool:
    """While ``crawler`` is being imported, put a hidden project in its place. True if so."""
    is_fleet_command = Path(sys.argv[0]).name == "fleet" or "crawler.cli" in sys.orig_argv
    if is_fleet_command or not (spec := hidden_project(sys.path)):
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
