"""How long a callback that yields large requests leaves Redis to other jobs."""

import pytest

from crawler.scheduling.turns import FIRST_BYTES, LONGEST_REST, LargeJobs


def test_after_its_first_bytes_a_callback_rests_twice_as_long_as_it_worked():
    large = LargeJobs()
    assert not large.is_heavy(FIRST_BYTES, now=100)
    assert large.is_heavy(600_000, now=100.01)
    assert large.rest(now=100.03) == pytest.approx(0.06)
    assert large.is_heavy(600_000, now=100.095)
    assert large.rest(now=100.1) == pytest.approx(0.02)
    assert large.rest(now=500) == LONGEST_REST
