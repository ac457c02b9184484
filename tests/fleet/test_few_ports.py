"""A worker on a machine that has no local port left, in a network namespace of the test's own."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.wait import wait_for

UNSHARE = ["unshare", "--net", "--map-root-user"]
SET_INTERFACE_FLAGS, UP = 0x8914, 1
PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")


def test_a_lack_of_ports_costs_no_attempt(request):
    if "IN_OWN_NETWORK" in os.environ:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
        return crawl_without_ports(*map(request.getfixturevalue, ("fleet", "site")))
    if subprocess.call(["sh", "-c", f"{' '.join(UNSHARE)} test -w {PORTS}"]):
        pytest.skip("it takes a network namespace whose ports can be set")
    again = [*UNSHARE, sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", __file__]
    ran = subprocess.run(again, env=os.environ | {"IN_OWN_NETWORK": "1"}, capture_output=True)
    assert ran.returncode == 0, ran.stdout.decode()


def crawl_without_ports(fleet, site):
    PORTS.write_text("61000 61099")
    with ExitStack() as hoard:
        # Ports run out for each destination apart, so Redis can still be reached.
        while (own := hoard.enter_context(socket.socket())).connect_ex(
            (site.host(), site.port)
        ) == 0:
            # Closed with a reset, which frees the port at once.
            own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        worker = fleet.start_worker(RETRY_TIMES=0)
        wait_for(lambda: "out of local ports" in worker.log or not worker.running)
    assert worker.wait() == 0
    assert fleet.stored_urls() == site.urls
    assert worker.log.count("out of local ports") == 1
    assert "fleet/failures" not in worker.log
