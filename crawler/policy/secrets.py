"""The names whose values are secret: the one list for logs, evidence and dead letters."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_PARTS = re.compile(
    r"token|secret|passw|passphrase|(api|access|private|subscription)key|signature|credential"
    r"|sess(ion)?id|cookie(?!jar)|authori[sz]ation|authenticat|csrf|xsrf"
)
_WORDS = frozenset({"auth", "jwt", "otp", "pass", "pwd", "sid", "sig"})
# A secret on the wire, but an ordinary name in a spider's meta or in a page's own data.
_WORDS_ON_THE_WIRE = frozenset({"key", "session"})
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


@lru_cache(maxsize=4096)
def is_secret(name: str, on_the_wire: bool = False, also: frozenset[str] = frozenset()) -> bool:
    """``on_the_wire`` is for a URL, a header or a form. ``also`` has more names, in lower case."""
    words = [word.lower() for word in _WORD.findall(name)]
    return bool(
        name.lower() in also
        or _PARTS.search("".join(words))
        or _WORDS.intersection(words)
        or (on_the_wire and _WORDS_ON_THE_WIRE.intersection(words))
    )


def without_secrets(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A spider's arguments as they may be stored or sent."""
    return {name: "(hidden)" if is_secret(name) else value for name, value in arguments.items()}


def is_secret_setting(name: str) -> bool:
    """Stricter: DB_PASSWORD holds a secret, while AUTH_ENCODING and the shell's PWD do not."""
    last = "".join(_WORD.findall(name)[-1:])
    return name != "PWD" and is_secret(name) and (last.lower() in {"key", "id"} or is_secret(last))
