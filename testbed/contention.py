"""Threads or tasks that contend for one lock, and time their own waits and sections."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ddprof_native

SECTIONS = ("short_section", "long_section")

Interval = tuple[int, int]


@dataclass
class Timings:
    """When each wait and each section began and ended, by the workload's own clock."""

    waits: list[Interval] = field(default_factory=list)
    sections: dict[str, list[Interval]] = field(default_factory=lambda: {n: [] for n in SECTIONS})

    def note(self, section: str, asked: int, acquired: int) -> None:
        """Call at the end of a section."""
        self.waits.append((asked, acquired))
        self.sections[section].append((acquired, time.perf_counter_ns()))

    def waited(self) -> int:
        """The sum of all waits."""
        return sum(end - start for start, end in self.waits)

    def held_while_awaited(self, section: str) -> int:
        """How long that function held the lock while anyone waited, summed over its holders."""
        steps = [(at, step, 0) for a, b in self.waits for at, step in ((a, 1), (b, -1))]
        steps += [
            (at, 0, step) for a, b in self.sections[section] for at, step in ((a, 1), (b, -1))
        ]
        total = waiting = holding = last = 0
        for at, waiters, holders in sorted(steps):
            total += (at - last) * holding * (waiting > 0)
            waiting, holding, last = waiting + waiters, holding + holders, at
        return total


@dataclass(frozen=True)
class Score:
    """A profile against the timings."""

    wait_ratio: float
    right_holders: float  # the share of the true holds that the profile gives to the right function
    false_holders: float  # and how much it gives them beyond the truth, as such a share


def score(profile: ddprof_native.Profile, timings: Timings) -> Score:
    """The profile must cover the whole workload."""
    true = [timings.held_while_awaited(name) for name in SECTIONS]
    found = [
        sum(
            sample.values["lock-release-hold"]
            for sample in profile.samples
            if (names := [frame.name.rpartition(".")[2] for frame in sample.frames]).count(name)
            and "<lock handover>" not in names
        )
        for name in SECTIONS
    ]
    right = sum(map(min, true, found))
    return Score(
        profile.total("lock-acquire-wait") / timings.waited(),
        right / sum(true),
        (sum(found) - right) / sum(true),
    )


def compute(seconds: float) -> None:
    """Holds the GIL, as far as the interpreter lets it."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(200))


def _yield_and_compute(seconds: float) -> None:
    """A section that never gave up the GIL would mostly end before another could ask for it."""
    time.sleep(0)
    compute(seconds)


def _run_threads(
    lock: Any, work: Callable[[float], None], goes_on: Callable[[], bool], count: int
) -> Timings:
    """Sections of 1 ms and 3 ms, with a pause outside the lock."""
    timings = Timings()

    def short_section() -> None:
        asked = time.perf_counter_ns()
        with lock:
            acquired = time.perf_counter_ns()
            work(0.001)
            timings.note("short_section", asked, acquired)

    def long_section() -> None:
        asked = time.perf_counter_ns()
        with lock:
            acquired = time.perf_counter_ns()
            work(0.003)
            timings.note("long_section", asked, acquired)

    def repeat(section: Callable[[], None]) -> None:
        while goes_on():
            section()
            time.sleep(0.0005)

    sections = [short_section, long_section] * (count // 2)
    threads = [threading.Thread(target=repeat, args=(each,)) for each in sections]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return timings


async def _run_tasks(lock: Any, computes: bool, goes_on: Callable[[], bool], count: int) -> Timings:
    """The same with tasks. A section always awaits, or no other could ask for the lock."""
    timings = Timings()

    async def work(seconds: float) -> None:
        await asyncio.sleep(0 if computes else seconds)
        compute(seconds * computes)

    async def short_section() -> None:
        asked = time.perf_counter_ns()
        async with lock:
            acquired = time.perf_counter_ns()
            await work(0.001)
            timings.note("short_section", asked, acquired)

    async def long_section() -> None:
        asked = time.perf_counter_ns()
        async with lock:
            acquired = time.perf_counter_ns()
            await work(0.003)
            timings.note("long_section", asked, acquired)

    async def repeat(section: Any) -> None:
        while goes_on():
            await section()
            await asyncio.sleep(0.0005)

    await asyncio.gather(*map(repeat, [short_section, long_section] * (count // 2)))
    return timings


LOCKS: dict[str, Callable[[], Any]] = {
    "threading.Lock": threading.Lock,
    "threading.RLock": threading.RLock,
    "threading.Condition": threading.Condition,
    "threading.Semaphore": lambda: threading.Semaphore(2),
    "asyncio.Lock": asyncio.Lock,
    "asyncio.Semaphore": lambda: asyncio.Semaphore(2),
}


def run(kind: str, computes: bool, goes_on: Callable[[], bool], crowd: int = 4) -> Timings:
    """That many contend for each place that the lock has."""
    lock, count = LOCKS[kind](), 2 * crowd if kind.endswith("Semaphore") else crowd
    if kind.startswith("asyncio"):
        return asyncio.run(_run_tasks(lock, computes, goes_on, count))
    return _run_threads(lock, _yield_and_compute if computes else time.sleep, goes_on, count)
