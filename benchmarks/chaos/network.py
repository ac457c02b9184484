"""Network namespaces around a router that can drop packets in silence.

The router is the run's own namespace. No namespace has a name, so each ends with its processes.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.servers import program

_ROUTER = "10.0.0.1"
#: Every address that begins so is the router's own, and a host of the site.
SITE_NETWORK = "10.1.0."
#: The run is the first process of its own process namespace, so nothing that it starts outlives it.
_UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
_UNSHARE += ["--map-root-user"] if os.geteuid() else []


def can_isolate() -> bool:
    return bool(shutil.which("unshare")) and not subprocess.call([*_UNSHARE, "true"])


def isolate() -> None:
    """Start this program again, cut off from the machine's network."""
    if "CHAOS_ISOLATED" not in os.environ:
        if not can_isolate():
            sys.exit("A chaos run needs Linux's namespaces, and `unshare`. Try again as root.")
        command = [*_UNSHARE, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {"CHAOS_ISOLATED": "1"})


def _ip(*lines: str, inside: Iterable[str] = ()) -> None:
    command = [*inside, program("ip"), "-batch", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


class Machine:
    """A network namespace with one address. A command that begins with ``enter`` runs in it."""

    def __init__(self, stack: ExitStack, number: int):
        self.address = f"10.0.0.{number}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
        holder.stdout.readline()
        self.enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        _ip(
            f"link add to{number} type veth peer name wire netns {holder.pid}",
            f"address add {_ROUTER} peer {self.address} dev to{number}",
            f"link set to{number} up",
        )
        _ip(
            "link set lo up",
            f"address add {self.address} peer {_ROUTER} dev wire",
            "link set wire up",
            f"route add default via {_ROUTER}",
            inside=self.enter,
        )


class Network:
    """The router. It reaches every machine at all times, and so does the site."""

    def __init__(self, stack: ExitStack):
        if os.getpid() != 1:
            raise RuntimeError("Call isolate() first: this would change the machine's network.")
        self._stack = stack
        self._machines = 0
        _ip("link set lo up", f"address add {SITE_NETWORK}1/24 dev lo")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add_machine(self) -> Machine:
        self._machines += 1
        return Machine(self._stack, self._machines + 1)

    @contextmanager
    def partition(
        self, one: Machine, others: Iterable[Machine], only_inbound: bool = False
    ) -> Iterator[None]:
        """Drop what passes between them, or only what is sent to ``one``. Neither side is told."""
        ways = [(other, one) for other in others]
        ways += [] if only_inbound else [way[::-1] for way in ways]
        # By a priority of its own, a rule can stand beside the same one of another fault.
        priority = one.address.rpartition(".")[2]
        rules = [f"from {a.address} to {b.address} priority {priority} blackhole" for a, b in ways]
        _ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            _ip(*(f"rule delete {rule}" for rule in rules))
