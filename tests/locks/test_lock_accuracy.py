"""Waits and holders against the contenders' own clocks. `make accuracy` has the long form."""

import pytest
from sampling import after_ticks, least_delayed

from ddprof_native import record
from testbed import contention

pytestmark = [pytest.mark.interpreter, pytest.mark.timing]

TICKS = 1200  # a holder's share then has a standard error of 1.5 points


@pytest.mark.parametrize("computes", [False, True])
@pytest.mark.parametrize("kind", ["threading.Lock", "asyncio.Lock"])
def test_the_wait_and_the_holders_are_right(kind, computes):
    def attempt():
        with record() as recording:
            is_done = after_ticks(recording, TICKS)
            timings = contention.run(kind, computes, lambda: not is_done())
        return recording.profile, timings

    def missed_ticks(result):
        return result[0]._header.duration_ns / 1e6 / TICKS - 1

    score = contention.score(*least_delayed(attempt, missed_ticks, limit=0.1, attempts=3))
    assert 0.9 <= score.wait_ratio <= 1.1
    assert score.right_holders >= 0.85
    assert score.false_holders <= 0.1
