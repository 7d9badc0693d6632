"""Request handlers of several sizes. Each computes, and returns the CPU seconds that it used."""

import functools
import random
import statistics
import time
import timeit
from collections.abc import Callable

Handler = Callable[[], float]


def _spin(turns: int) -> None:
    for _ in range(turns):
        pass


@functools.cache
def calibrate() -> float:
    """Turns of the loop in a second. Call it first, or the first request pays for it."""
    turns = 50_000
    timer = timeit.Timer(lambda: _spin(turns), timer=time.thread_time)
    return turns / statistics.median(timer.repeat(repeat=11, number=1))


def _work(seconds: float) -> float:
    # Reading a thread's clock makes the scheduler reconsider the thread, which real handlers do
    # not invite. So the work is counted out, and the clock is read only at its ends.
    start = time.thread_time()
    # Requests of exactly one length could fall into step with a sampler or the kernel's tick.
    _spin(int(calibrate() * seconds * random.uniform(0.8, 1.2)))
    return time.thread_time() - start


def request_200us() -> float:
    """Computes for about 0.2 ms."""
    return _work(0.0002)


def request_1ms() -> float:
    """Computes for about 1 ms."""
    return _work(0.001)


def request_2ms() -> float:
    """Computes for about 2 ms."""
    return _work(0.002)


def request_3ms() -> float:
    """Computes for about 3 ms."""
    return _work(0.003)


def request_10ms() -> float:
    """Computes for about 10 ms."""
    return _work(0.01)


def request_30ms() -> float:
    """Computes for about 30 ms."""
    return _work(0.03)


SECONDS: dict[Handler, float] = {
    request_200us: 0.0002,
    request_1ms: 0.001,
    request_2ms: 0.002,
    request_3ms: 0.003,
    request_10ms: 0.01,
    request_30ms: 0.03,
}
