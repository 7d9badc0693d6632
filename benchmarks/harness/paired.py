"""Resolves a small difference in speed on a noisy machine.

Two variants take turns in slices of a few hundredths of a second, in random order within each
pair, so that drift and other programs fall on both alike. Switching, and the warm-up after it,
are not timed. The estimate is the 20% trimmed mean of the pairs' log ratios, with its 95% interval
(Tukey and McLaughlin's). Trimming discards the slices that another program interrupted; it would
discard a rare long pause of the profiler's too, but not a cost that comes with every tick.
"""

import contextlib
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from ddprof_native import Profiler

SLICE = 0.03
WARM_UP = 0.015  # the longest wait for a first tick, which fills the sampler's caches
_TRIM = 0.2
_FEWEST_PAIRS = 10

Slice = Callable[[], float]  # runs one slice, and returns its seconds per unit of work


class Comparison(TypedDict):
    """The time of a unit of work in the second variant, over that in the first."""

    ratio: float
    low: float
    high: float
    pairs: int
    base: float  # the first variant's median, in seconds


def timed(unit: Callable[[], object], seconds: float) -> float:
    """Repeats `unit` for about so long, and returns the seconds that each took."""
    count, start = 0, time.perf_counter()
    while True:
        unit()
        count += 1
        if (elapsed := time.perf_counter() - start) >= seconds:
            return elapsed / count


def warmed_up(unit: Callable[[], object], stretch: float = 1) -> float:
    """One slice, after a warm-up. `stretch` makes both longer."""
    time.sleep(0.001)  # stop() blocks, and the scheduler favours a thread that has just woken
    timed(unit, stretch * WARM_UP)
    return timed(unit, stretch * SLICE)


@contextlib.contextmanager
def profiled(**settings: Any) -> Iterator[None]:
    """Runs a profiler at its defaults but for `settings`, and drops its window."""
    profiler = Profiler(output_prefix="profile", **settings)
    profiler.start()
    try:
        yield
    finally:
        profiler.stop(flush=False)


def _trimmed_mean(values: list[float]) -> tuple[float, float]:
    count, cut = len(values), int(_TRIM * len(values))
    kept = sorted(values)[cut : count - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = statistics.stdev(winsorized) * math.sqrt(count) / len(kept)
    freedom = len(kept) - 1
    student = 1.96 + 2.37 / freedom + 2.82 / freedom**2  # the series for the 97.5% point of t
    return statistics.fmean(kept), student * error


def compare(first: Slice, second: Slice, seconds: float) -> Comparison:
    """Runs pairs of slices for about so long."""
    first()
    second()
    times: tuple[list[float], list[float]] = ([], [])
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(times[0]) < _FEWEST_PAIRS:
        for which in random.sample((0, 1), 2):
            times[which].append((first, second)[which]())
    mean, margin = _trimmed_mean([math.log(b / a) for a, b in zip(*times, strict=True)])
    return Comparison(
        ratio=math.exp(mean),
        low=math.exp(mean - margin),
        high=math.exp(mean + margin),
        pairs=len(times[0]),
        base=statistics.median(times[0]),
    )


def off_and_on(one_slice: Slice, seconds: float, **settings: Any) -> Comparison:
    """Compares the same slice without a profiler in this process, and with one."""

    def off() -> float:
        # Both kinds of slice follow a start, so that neither gains by its side effects.
        with profiled(**settings):
            pass
        return one_slice()

    def on() -> float:
        # As a decorator it would deepen the C stack, which a greenlet's switch has to copy.
        with profiled(**settings):
            return one_slice()

    return compare(off, on, seconds)
