"""The process that starts the embedded server and stops it once nobody uses it.

It runs in the server's folder, from source read on standard input, so it may import only the
standard library. Three file locks, which the kernel frees however a process ends, order things:

- ``keeper.lock`` is held by the one monitor.
- ``server.lock`` is held by the one server, so that two never write the same files.
- ``gate.lock`` is shared by clients while they greet the server, and taken by the monitor to stop
  it. A client that got an answer can therefore count on a whole idle period.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

if sys.platform != "win32":
    import fcntl

SOCKET = "redis.sock"
MONITOR_LOCK = "keeper.lock"
SERVER_LOCK = "server.lock"
GATE_LOCK = "gate.lock"
_POLL_SECONDS = 0.25


@contextlib.contextmanager
def try_lock(path: str | os.PathLike[str], shared: bool = False) -> Iterator[int | None]:
    """Yield the locked descriptor, or None if it is taken. A child that inherits it keeps it."""
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            locked = True
        except BlockingIOError:
            locked = False
        yield descriptor if locked else None
    finally:
        os.close(descriptor)


def ask(connection: socket.socket, command: str) -> bytes:
    """Send a command whose reply is one line or one string."""
    connection.sendall(command.encode() + b"\r\n")
    with connection.makefile("rb") as replies:
        line = replies.readline()
        if not line:
            raise ConnectionResetError("the server closed the connection")
        return replies.read(int(line[1:]) + 2) if line.startswith(b"$") else line


def _reach(connection: socket.socket, command: list[str]) -> bool:
    """Connect to the server: the one that a killed monitor left behind, or else a new one."""
    server = None
    while connection.connect_ex(SOCKET) != 0:
        if server is None:
            with try_lock(SERVER_LOCK) as lock:
                if lock is not None:
                    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[lock])
        elif server.poll() is not None:
            return False
        elif not os.path.exists(SERVER_LOCK):
            server.kill()
        time.sleep(0.01)
    return True


def _visitors(connection: socket.socket) -> bytes | None:
    """How many connections there ever were, or None while the server is in use."""
    lines = ask(connection, "INFO clients stats persistence").splitlines()
    info = dict(line.split(b":", 1) for line in lines if b":" in line)
    unused = info.get(b"connected_clients") == b"1" and info.get(b"loading") == b"0"
    return info[b"total_connections_received"] if unused else None


def _watch(connection: socket.socket, idle_seconds: float) -> None:
    """Stop the server when it is idle. Its end, for any reason, raises ``ConnectionError``."""
    known, since = None, time.monotonic()
    while True:
        # The socket turns readable when the server dies, so the next one need not wait for us.
        select.select([connection], [], [], _POLL_SECONDS)
        visitors = _visitors(connection)
        if not os.path.exists(SOCKET):
            # The folder was deleted: nobody can reach this server again.
            ask(connection, "SHUTDOWN NOW FORCE")
        elif visitors is None or visitors != known:
            known, since = visitors, time.monotonic()
        elif time.monotonic() - since >= idle_seconds:
            with try_lock(GATE_LOCK) as gate:
                if gate is not None and _visitors(connection) == known:
                    ask(connection, "SHUTDOWN")


def main(idle_seconds: float, command: list[str]) -> None:
    # The starter reaps the first process at once, and is left with no child to look after.
    if os.fork():
        os._exit(0)
    os.umask(0o077)
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(ConnectionError):
        if _reach(connection, command):
            _watch(connection, idle_seconds)


if __name__ == "__main__":
    _label, _idle_seconds, *_command = sys.argv[1:]
    main(float(_idle_seconds), _command)
