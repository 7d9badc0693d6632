"""Times switches between greenlets, beside many that sleep, in this process."""

from collections.abc import Callable

import gevent
from greenlet import getcurrent, greenlet

from benchmarks.harness import paired, workloads

_SLEEPING = 10_000
_TRIPS = 200  # in a unit of work, so that reading the clock is no part of the figure
# Each slice has a new sampler, which must have found the sleepers before the timing starts.
_STRETCH = 2


def _ping_pong() -> Callable[[], None]:
    def answer(back: Callable[[], object]) -> None:
        while True:
            back()

    there = greenlet(answer).switch
    there(getcurrent().switch)

    def unit() -> None:
        for _ in range(_TRIPS):
            there()

    return unit


def _through_the_hub() -> None:
    for _ in range(_TRIPS):
        gevent.sleep(0)


def compare(name: str, seconds: float) -> paired.Comparison:
    """A trip to another greenlet and back: its time with the profiler, over its time without."""

    def measure() -> paired.Comparison:
        unit = {"raw": _ping_pong(), "hub": _through_the_hub}[name]
        return paired.off_and_on(lambda: paired.warmed_up(unit, _STRETCH) / _TRIPS, seconds)

    workloads.put_greenlets_to_sleep(_SLEEPING)
    result: paired.Comparison = gevent.spawn(measure).get()
    return result
