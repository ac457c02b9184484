import contextlib

import pytest

from tests.fetching.helpers import PASSWORDS
from tests.support.servers import find_program, program
from tests.support.squid import Squid


@pytest.fixture
def chromium():
    return find_program("chromium-headless-shell") or program("chromium")


@pytest.fixture(scope="session")
def _squids():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Squid(*pair)) for pair in PASSWORDS.items()]


@pytest.fixture
def squids(_squids):
    """Two running proxies, "north" and "south". A test may kill them."""
    for squid in _squids:
        squid.start()
    return _squids
