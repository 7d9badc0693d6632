"""What a sampler costs over a span of time, by the kernel's CPU clocks."""

import os
import time
from collections.abc import Callable, Generator
from typing import NotRequired, TypedDict

from benchmarks.harness import workloads

RATE = 100


class Cost(TypedDict):
    """One measurement of one sampler on one workload."""

    cpu: float  # cores
    rate: float  # ticks a second
    stacks: NotRequired[float]  # recorded per tick
    floor: NotRequired[float]  # microseconds per tick, in the same process
    wall: NotRequired[float]  # the wall time of what stands idle, over the truth


def per_tick(cost: Cost) -> float:
    """Microseconds of CPU."""
    return 1e6 * cost["cpu"] / cost["rate"] if cost["rate"] else float("inf")


# Linux derives a CPU clock's id from the thread's or the process's. Python has no call for either.
def thread_cpu(native_id: int) -> float:
    """The seconds of CPU that a thread of this process has used."""
    return time.clock_gettime(~native_id << 3 | 6)


def process_cpu(pid: int) -> float:
    """The seconds of CPU that all threads of a process have used."""
    return time.clock_gettime(~pid << 3 | 2)


def profiler_clock() -> Callable[[], float]:
    """The summed CPU clock of the threads that now exist and are not the workload's."""
    threads = set(map(int, os.listdir("/proc/self/task"))) - workloads.native_ids
    return lambda: sum(map(thread_cpu, threads))


def span(
    ticks: Callable[[], int], seconds: float, handlers: Callable[[], float] = lambda: 0
) -> Generator[None, None, Cost]:
    """A plan that measures the sampler in this process.

    `ticks` is its running count, and `handlers` the seconds it has used on the program's threads.
    """
    cpu = profiler_clock()
    first_tick, first_cpu, start = ticks(), cpu() + handlers(), time.monotonic()
    yield from workloads.lasting(seconds)
    used, elapsed = cpu() + handlers() - first_cpu, time.monotonic() - start
    return Cost(cpu=used / elapsed, rate=(ticks() - first_tick) / elapsed)
