"""Programs that work for part of the time, and what sampling each of them costs."""

import argparse
import ast
import asyncio
import inspect
import random
import time
from collections.abc import Callable

from ddprof_native import Profiler

_NODES = ast.parse(inspect.getsource(argparse)).body[20:24]


def _work(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for node in _NODES:
            ast.unparse(node)


def _thread(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        _work(0.003)
        time.sleep(random.uniform(0.004, 0.01))


async def _send_jobs(end: float) -> None:
    while time.monotonic() < end:
        await asyncio.to_thread(_work, 0.002)
        await asyncio.sleep(0.01)


async def _take_steps(end: float) -> None:
    while time.monotonic() < end:
        _work(0.0005)
        await asyncio.sleep(random.uniform(0, 0.05))


async def _pool(seconds: float) -> None:
    await asyncio.gather(*(_send_jobs(time.monotonic() + seconds) for _ in range(2)))


async def _loop(seconds: float) -> None:
    await asyncio.gather(*(_take_steps(time.monotonic() + seconds) for _ in range(20)))


_PROGRAMS: dict[str, Callable[[float], None]] = {
    "busy": _work,
    "thread": _thread,
    "pool": lambda seconds: asyncio.run(_pool(seconds)),
    "loop": lambda seconds: asyncio.run(_loop(seconds)),
}


def cost(name: str, cpu_timers: bool, warm_up: float, seconds: float) -> float:
    """Microseconds of the sampler and the handlers, in each 10 ms."""
    program = _PROGRAMS[name]
    with Profiler(output_prefix="profile", cpu_timers=cpu_timers) as profiler:
        program(warm_up)
        before_ns, start_ns = profiler.stats()["sampler_cpu_ns"], time.monotonic_ns()
        program(seconds)
        used_ns: int = profiler.stats()["sampler_cpu_ns"] - before_ns
        return 1e4 * used_ns / (time.monotonic_ns() - start_ns)
