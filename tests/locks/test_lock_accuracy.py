"""Waits and holders against the contenders' own clocks. `make accuracy` has the long form."""

import pytest
from sampling import least_delayed

from ddprof_native import Profile, Profiler
from testbed import contention

pytestmark = [pytest.mark.interpreter, pytest.mark.timing]

RATE = 500
TICKS = 1000  # if every third has a holder, a share has a standard error of 2.4 points


@pytest.mark.parametrize(
    ("kind", "computes", "crowd"),
    [
        ("threading.Lock", False, 4),
        ("threading.Semaphore", True, 4),
        ("asyncio.Lock", True, 4),
        ("asyncio.Lock", False, 200),
        ("asyncio.Semaphore", False, 100),
    ],
)
def test_the_wait_and_the_holders_are_right(kind, computes, crowd, tmp_path_factory):
    """Unlike a recording, a profiler does not visit the tasks at every tick."""

    def attempt():
        folder = tmp_path_factory.mktemp("profiles")
        with Profiler(output_prefix=f"{folder}/", rate=RATE, max_overhead=0) as profiler:
            timings = contention.run(
                kind, computes, lambda: profiler.stats()["ticks"] < TICKS, crowd
            )
        return Profile.load(folder), timings

    def missed_ticks(result):
        return result[0]._header.duration_ns / 1e9 * RATE / TICKS - 1

    score = contention.score(*least_delayed(attempt, missed_ticks, limit=0.5, attempts=2))
    assert 0.9 <= score.wait_ratio <= 1.1
    assert score.right_holders >= 0.85
    assert score.false_holders <= 0.15
