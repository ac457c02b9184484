"""The stored form of cookies and logins: a version, then msgpack, encrypted if there is a key."""

import hashlib
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgpack
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from crawler.errors import FleetError

_PLAIN, _ENCRYPTED = b"\x01p", b"\x01e"


class Unreadable(FleetError):
    """Stored state that this worker must leave alone."""


class Sealer:
    """Packs secrets for Redis. The first key encrypts and any decrypts, so one can be replaced."""

    def __init__(self, keys: tuple[str, ...] = ()) -> None:
        self.encrypts = bool(keys)
        self._keys = keys

    @cached_property
    def _ciphers(self) -> list[AESSIV]:
        # SIV needs no nonce, so a job that is queued twice has the same bytes both times.
        return [
            AESSIV(hashlib.scrypt(key.encode(), salt=b"scrapy-fleet", n=2**14, r=8, p=1))
            for key in self._keys
        ]

    def seal(self, value: Any) -> bytes:
        packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
        if self.encrypts:
            return _ENCRYPTED + self._ciphers[0].encrypt(packed, None)
        return _PLAIN + packed

    def open(self, sealed: bytes) -> Any:
        if sealed[:2] == _PLAIN:
            return _unpack(sealed[2:])
        if sealed[:2] != _ENCRYPTED:
            raise Unreadable(
                "Redis holds cookies or logins in the format of a newer scrapy-fleet. Upgrade this "
                "worker. Nothing was changed."
            )
        for cipher in self._ciphers:
            with suppress(InvalidTag):
                return _unpack(cipher.decrypt(sealed[2:], None))
        raise Unreadable(
            "Redis holds cookies or logins that were encrypted with a key this worker lacks. Give "
            "every worker the same FLEET_SECRET_KEY, or drop them with `fleet reset`. Nothing was "
            "changed."
        )


def _unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False, unicode_errors="surrogatepass")
