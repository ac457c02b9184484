"""The Redis of a folder: started on demand, shared by all who use the folder, stopped when idle."""

import contextlib
import hashlib
import math
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import time
from importlib import resources
from pathlib import Path
from urllib.parse import quote

from crawler.errors import ConfigError, FleetError
from crawler.frontier import embedded_monitor as monitor

_IDLE_VARIABLE = "FLEET_EMBEDDED_IDLE_SECONDS"
_IDLE_SECONDS = 60
_ANSWER_TIMEOUT = 60
_START_ATTEMPTS = 3
_OLDEST_VERSION = 7
# The least of the systems' limits on a socket's path, which is macOS's.
_LONGEST_SOCKET_PATH = 103
_LOG = "server.log"
_ALTERNATIVE = "set REDIS_URL to use a Redis of your own"
_CONFIG = {
    "port": "0",
    # Relative, so that the folder's path may have any length.
    "unixsocket": monitor.SOCKET,
    "unixsocketperm": "600",
    "save": "",
    "appendonly": "yes",
    "aof-load-truncated": "yes",
    # Plain commands, because Redis and Valkey cannot read each other's snapshots.
    "aof-use-rdb-preamble": "no",
    "loglevel": "warning",
}


def socket_path(directory: Path) -> Path:
    """Where the server of ``directory`` listens once ``ensure_server`` has returned."""
    folder = _folder(directory)
    if len(os.fsencode(folder / monitor.SOCKET)) > _LONGEST_SOCKET_PATH:
        # A link to the folder. Not under TMPDIR, which can itself be too long.
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
        folder = Path(f"/tmp/scrapy-fleet-{os.geteuid()}", name)
    return folder / monitor.SOCKET


def ensure_server(directory: Path, idle_seconds: float | None = None) -> str:
    """Start or join the server whose files are in ``directory``/redis, and return its URL.

    Blocks until it answers. It then stays for as long as any client is connected, and for
    ``idle_seconds`` more, as chosen by whoever started it. Call again after a connection error.
    """
    if sys.platform == "win32":
        raise FleetError(f"There is no embedded server for Windows. Use WSL, or {_ALTERNATIVE}.")
    folder, address = _folder(directory), socket_path(directory)
    idle_seconds = _default_idle_seconds() if idle_seconds is None else idle_seconds
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        _make_private(folder)
        if address.parent != folder:
            _make_private(address.parent.parent)
            with contextlib.suppress(FileExistsError):
                address.parent.symlink_to(folder)
        _start_or_join(folder, address, idle_seconds)
    except OSError as error:
        raise FleetError(
            f"Cannot run the embedded server in {folder} ({error}). "
            f"Set FLEET_DIR to a local folder that you can write to, or {_ALTERNATIVE}."
        ) from None
    return f"unix://{quote(os.fsencode(address))}"


def _folder(directory: Path) -> Path:
    return (directory / "redis").resolve()


def _default_idle_seconds() -> float:
    text = os.environ.get(_IDLE_VARIABLE) or _IDLE_SECONDS
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ConfigError(f"{_IDLE_VARIABLE} is {text!r}. Set it to a number of seconds above 0.")


def _make_private(folder: Path) -> None:
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is not a folder that this user owns")
    if status.st_mode & 0o077:
        folder.chmod(0o700)


def _start_or_join(folder: Path, address: Path, idle_seconds: float) -> None:
    attempts = 0
    deadline = time.monotonic() + _ANSWER_TIMEOUT
    while time.monotonic() < deadline:
        with monitor.try_lock(folder / monitor.MONITOR_LOCK) as lock:
            if lock is not None:
                if attempts == _START_ATTEMPTS:
                    raise FleetError(_why_it_exits(folder))
                attempts += 1
                _start_monitor(folder, lock, idle_seconds)
        reply = _greet(folder, address)
        if reply.startswith(b"-LOADING"):
            deadline = time.monotonic() + _ANSWER_TIMEOUT
        elif reply:
            return
        time.sleep(0.02)
    raise FleetError(
        f"The embedded server in {folder} has not answered for {_ANSWER_TIMEOUT} s. "
        f"See {folder / _LOG}. To share a crawl between machines, {_ALTERNATIVE}."
    )


def _greet(folder: Path, address: Path) -> bytes:
    """The reply to a PING, or nothing from a server that is absent or stopping."""
    with monitor.try_lock(folder / monitor.GATE_LOCK, shared=True) as gate:
        if gate is not None:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(5)
                connection.connect(os.fsencode(address))
                return monitor.ask(connection, "PING")
    return b""


def _start_monitor(folder: Path, lock: int, idle_seconds: float) -> None:
    # As source, which works from a zipped egg too and imports neither this package nor Scrapy.
    source = resources.files(__package__).joinpath("embedded_monitor.py").read_bytes()
    server = [_server_program()]
    for name, value in _CONFIG.items():
        server += [f"--{name}", value]
    with (folder / _LOG).open("ab") as log:
        subprocess.run(
            [sys.executable, "-I", "-S", "-", "scrapy-fleet-monitor", str(idle_seconds), *server],
            input=source,
            stdout=log,
            stderr=log,
            cwd=folder,
            pass_fds=[lock],
            start_new_session=True,
        )


def _server_program() -> str:
    for name in ("valkey-server", "redis-server"):
        if (path := shutil.which(name)) and _major_version(path) >= _OLDEST_VERSION:
            return os.path.abspath(path)
    try:
        from crawler.compat.valkey import get_binary_path

        return str(get_binary_path())
    # Its own error class cannot be named when the package is missing.
    except Exception as error:
        raise FleetError(
            f"Found no server to embed ({error}). Put valkey-server, or redis-server "
            f"{_OLDEST_VERSION} or later, on PATH, or {_ALTERNATIVE}."
        ) from None


def _major_version(program: str) -> int:
    try:
        output = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(rb"\bv=(\d+)\.", output)
    return int(match[1]) if match else 0


def _why_it_exits(folder: Path) -> str:
    lines = (folder / _LOG).read_text(errors="replace").strip().splitlines()
    last_words = lines[-1] if lines else "nothing"
    advice = "Set FLEET_DIR to a folder on a local disk with free space"
    if re.search(r"append.only|\bAOF\b", last_words, re.IGNORECASE):
        advice = (
            "Its data is damaged and was left as it is. Repair it with redis-check-aof --fix, "
            f"or move {folder} away to start with an empty queue"
        )
    return (
        f"The embedded server exits as it starts. {folder / _LOG} ends with: {last_words}\n"
        f"{advice}, or {_ALTERNATIVE}."
    )
