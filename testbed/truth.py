"""Workloads whose true profile is known, and the measures of how far a profile is from it.

Run one with `python truth.py NAME SECONDS`. Nothing here knows which profiler is running: a
profile is a list of Sample, whoever made it.
"""

import asyncio
import hashlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

DEPTH = 12


@dataclass(frozen=True)
class Sample:
    """One sample of what a thread was doing. Those of suspended tasks are left out."""

    stack: tuple[str, ...]  # function names, root first; empty if the profiler could not read it
    wall: float
    cpu: float = 0
    state: str | None = None
    task: str | None = None


def _until(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield


def left(n: int) -> int:
    """A recursion whose calls last tens of nanoseconds."""
    return left(n - 1) if n else 0


def right(n: int) -> int:
    """Its twin, whose frames take the same places a moment later."""
    return right(n - 1) if n else 0


def calls(seconds: float) -> None:
    """Two equal recursions that never call each other, a few hundred nanoseconds each."""
    for _ in _until(seconds):
        for _ in range(1000):
            left(DEPTH)
            right(DEPTH)


def left_source() -> Iterator[int]:
    """The inner generator of a pipeline."""
    for i in range(4):
        yield i + 1


def right_source() -> Iterator[int]:
    """Its twin."""
    for i in range(4):
        yield i + 1


def left_filter() -> Iterator[int]:
    """The outer generator of a pipeline."""
    for i in left_source():
        yield i + 1


def right_filter() -> Iterator[int]:
    """Its twin."""
    for i in right_source():
        yield i + 1


def left_sink() -> None:
    """Drains a pipeline."""
    for _ in left_filter():
        pass


def right_sink() -> None:
    """Its twin, whose generators reuse the same addresses."""
    for _ in right_filter():
        pass


def generators(seconds: float) -> None:
    """Two equal pipelines of generators, under a microsecond each."""
    for _ in _until(seconds):
        for _ in range(1000):
            left_sink()
            right_sink()


def left_step() -> None:
    """Computes for 50 microseconds."""
    end = time.perf_counter_ns() + 50_000
    while time.perf_counter_ns() < end:
        pass


def right_step() -> None:
    """Its twin."""
    end = time.perf_counter_ns() + 50_000
    while time.perf_counter_ns() < end:
        pass


async def left_task(seconds: float) -> None:
    """Yields to the loop after each step."""
    for _ in _until(seconds):
        left_step()
        await asyncio.sleep(0)


async def right_task(seconds: float) -> None:
    """Its twin."""
    for _ in _until(seconds):
        right_step()
        await asyncio.sleep(0)


def tasks(seconds: float) -> None:
    """Two equal tasks that switch every 50 microseconds."""

    async def both() -> None:
        await asyncio.gather(
            asyncio.create_task(left_task(seconds), name="left"),
            asyncio.create_task(right_task(seconds), name="right"),
        )

    asyncio.run(both())


def left_calls(seconds: float) -> None:
    """A stack that changes all the time."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        left(DEPTH)


def right_loop(seconds: float) -> None:
    """A stack that never changes."""
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def unlike(seconds: float) -> None:
    """Equal times in quick calls and in a flat loop. Dropping torn reads would favour the loop."""
    for _ in _until(seconds):
        left_calls(0.0002)
        right_loop(0.0002)


def work() -> None:
    """Uses 3 ms of CPU in Python."""
    end = time.thread_time() + 0.003
    while time.thread_time() < end:
        sum(range(500))


def native_work(block: bytes = bytes(1 << 18)) -> None:
    """Uses 3 ms of CPU in C, without the GIL."""
    end = time.thread_time() + 0.003
    while time.thread_time() < end:
        hashlib.sha512(block)


def rest() -> None:
    """Sleeps for 7 ms."""
    time.sleep(0.007)


def bursts(seconds: float) -> None:
    """Works 3 ms and sleeps 7 ms."""
    for _ in _until(seconds):
        work()
        rest()


def native_bursts(seconds: float) -> None:
    """The same, with work that releases the GIL."""
    for _ in _until(seconds):
        native_work()
        rest()


def contend(seconds: float) -> None:
    """Always wants the GIL."""
    for _ in _until(seconds):
        sum(range(500))


def doze(seconds: float) -> None:
    """Never wants it."""
    time.sleep(seconds)


def contention(seconds: float) -> None:
    """Three threads contend for the GIL, and a fourth sleeps."""
    threads = [threading.Thread(target=f, args=(seconds,)) for f in (doze, *[contend] * 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


WORKLOADS: dict[str, Callable[[float], None]] = {
    f.__name__: f for f in (calls, generators, tasks, unlike, bursts, native_bursts, contention)
}

# Every call that can happen to one of the twins.
CALLERS = {
    "SIDE": {"SIDE", "calls", "SIDE_calls"},
    "SIDE_source": {"SIDE_filter"},
    "SIDE_filter": {"SIDE_sink"},
    "SIDE_sink": {"generators"},
    "SIDE_step": {"SIDE_task"},
    "SIDE_calls": {"unlike"},
    "SIDE_loop": {"unlike"},
}


def _sides(sample: Sample) -> set[str]:
    names = (*sample.stack, sample.task or "")
    return {name.partition("_")[0] for name in names} & {"left", "right"}


def is_impossible(sample: Sample) -> bool:
    """Whether it mixes the twins, repeats a task, or has a call that the source does not."""
    sides = _sides(sample)
    if len(sides) != 1:
        return len(sides) > 1
    [side] = sides
    names = [name.replace(side, "SIDE", 1) for name in sample.stack]
    return names.count("SIDE_task") > 1 or any(
        callee in CALLERS and caller not in CALLERS[callee]
        for caller, callee in itertools.pairwise(["", *names])
    )


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else float("nan")


def stack_measures(samples: list[Sample]) -> dict[str, float]:
    """Percentages: impossible and unreadable of all time, and the left twin's of the two twins'."""
    whole = sum(s.wall for s in samples)
    on_left, on_right = (
        sum(s.wall for s in samples if _sides(s) == {side}) for side in ("left", "right")
    )
    return {
        "impossible": _percent(sum(s.wall for s in samples if is_impossible(s)), whole),
        "unreadable": _percent(sum(s.wall for s in samples if not s.stack), whole),
        "left": _percent(on_left, on_left + on_right),
    }


def cpu_on_work(samples: list[Sample]) -> float:
    """The percentage of CPU charged to the work. Waking and going to sleep use 1 or 2%."""
    on_work = sum(s.cpu for s in samples if {"work", "native_work"} & set(s.stack))
    return _percent(on_work, sum(s.cpu for s in samples))


def state_share(samples: list[Sample], function: str, state: str) -> float:
    """The percentage of the time in `function` that has `state`."""
    inside = [s for s in samples if function in s.stack]
    return _percent(sum(s.wall for s in inside if s.state == state), sum(s.wall for s in inside))


if __name__ == "__main__":
    WORKLOADS[sys.argv[1]](float(sys.argv[2]))
