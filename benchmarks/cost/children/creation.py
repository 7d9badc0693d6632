"""Times the making of greenlets or tasks in this process, a slice for each line on stdin."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable

from greenlet import greenlet

from benchmarks.harness import paired

_COUNT = 200  # in a unit of work, so that reading the clock is no part of the figure


def _greenlets() -> None:
    for _ in range(_COUNT):
        greenlet(int)


def _greenlets_that_run() -> None:
    for _ in range(_COUNT):
        greenlet(int).switch()


async def _nothing() -> None:
    pass


async def _await_tasks() -> None:
    for task in [asyncio.create_task(_nothing()) for _ in range(_COUNT)]:
        await task


def serve(name: str, profiler: str) -> None:
    """Prints the seconds that each one takes. A profiler is `running`, `stopped` or `never` was."""
    with asyncio.Runner() as runner, contextlib.ExitStack() as running:
        units: dict[str, Callable[[], None]] = {
            "greenlet": _greenlets,
            "greenlet-run": _greenlets_that_run,
            "task": lambda: runner.run(_await_tasks()),
        }
        if profiler != "never":
            running.enter_context(paired.profiled())
        if profiler == "stopped":
            running.close()
        # Cores can differ in speed, so both sides use the same. The profiler's threads stay free.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        for _ in sys.stdin:
            print(paired.warmed_up(units[name]) / _COUNT, flush=True)
