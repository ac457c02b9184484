"""Tells a download that failed for want of the worker's own resources from a site's failure."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

_FILES, _MEMORY, _PORTS = "file descriptors", "memory", "local ports"
_BY_NUMBER = {
    errno.EMFILE: _FILES,
    errno.ENFILE: _FILES,
    errno.ENOMEM: _MEMORY,
    errno.ENOBUFS: _MEMORY,
}


def shortage_behind(error: BaseException) -> str | None:
    """What the worker ran out of, if that is why the download failed."""
    for cause in _causes(error):
        number = cause.errno if isinstance(cause, OSError) else None
        if isinstance(cause, MemoryError):
            return _MEMORY
        if number in _BY_NUMBER:
            return _BY_NUMBER[number]
        # It also means an address that this machine can never use, such as IPv6 without a route.
        if number in {errno.EADDRNOTAVAIL, errno.EADDRINUSE} and _are_ports_scarce():
            return _PORTS
    # The resolver reports a lack of descriptors as an unknown name, and Twisted drops the cause.
    return None if _has_descriptors() else _FILES


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__


def _has_descriptors() -> bool:
    try:
        with ExitStack() as stack:
            for _ in range(2):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno not in _BY_NUMBER
    return True


def _are_ports_scarce() -> bool:
    """Whether the machine has sockets for half of its ports. Only Linux says."""
    try:
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        words = Path("/proc/net/sockstat").read_text().partition("TCP:")[2].split()
    except OSError:
        return False
    sockets = sum(int(words[words.index(state) + 1]) for state in ("alloc", "tw"))
    return sockets >= (last - first) / 2
