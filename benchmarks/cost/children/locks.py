"""Programs that take locks, with and without `locks`."""

import asyncio
import threading
import time
from collections.abc import Callable

from benchmarks.harness import paired
from ddprof_native import Profiler
from testbed import contention

_STEPS = 1000
_LOCK, _TASK_LOCK = threading.Lock(), asyncio.Lock()


def _take_lock() -> None:
    for _ in range(_STEPS):
        with _LOCK:
            pass


async def _take_task_lock() -> None:
    for _ in range(_STEPS):
        async with _TASK_LOCK:
            pass


def _in_a_task(runner: asyncio.Runner = asyncio.Runner()) -> None:  # noqa: B008
    runner.run(_take_task_lock())


UNCONTENDED = {"threading.Lock": _take_lock, "asyncio.Lock": _in_a_task}


def acquiring(name: str, seconds: float) -> paired.Comparison:
    """A step's time with `locks` over its time without, both under the profiler."""

    def under(*, locks: bool) -> paired.Slice:
        def one_slice() -> float:
            with paired.profiled(locks=locks):
                return paired.warmed_up(UNCONTENDED[name]) / _STEPS

        return one_slice

    return paired.compare(under(locks=False), under(locks=True), seconds)


def _sleepers(goes_on: Callable[[], bool]) -> None:
    def sleep() -> None:
        while goes_on():
            with threading.Lock():
                time.sleep(0.005)

    threads = [threading.Thread(target=sleep) for _ in range(20)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


CROWDS: dict[str, Callable[[Callable[[], bool]], object]] = {
    "20 active threads that never contend": _sleepers,
    "4 threads that contend": lambda goes_on: contention.run("threading.Lock", False, goes_on),
    "4 tasks that contend": lambda goes_on: contention.run("asyncio.Lock", False, goes_on),
}


def _sampler_share(name: str, seconds: float, *, locks: bool) -> float:
    profiler = Profiler(output_prefix="profile", locks=locks)
    profiler.start()
    end = time.monotonic() + seconds
    CROWDS[name](lambda: time.monotonic() < end)
    cpu_ns = profiler.stats()["sampler_cpu_ns"]
    profiler.stop(flush=False)
    return float(cpu_ns) / 1e7 / seconds


def sampling(name: str, rounds: int, seconds: float) -> tuple[list[float], list[float]]:
    """The sampler's percentage of a core in each round, without `locks` and with, in turns."""
    shares = [
        _sampler_share(name, seconds, locks=locks) for _ in range(rounds) for locks in (False, True)
    ]
    return shares[::2], shares[1::2]
