"""Services that time their own handlers, so that the true CPU of each is known.

Each takes a duration in seconds, ends all its threads and returns a TrueCpu. Where there are
several handlers, each gets about the same CPU, so that none is short of samples.
"""

import asyncio
import contextlib
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from testbed import handlers
from testbed.handlers import Handler


@dataclass(frozen=True)
class TrueCpu:
    """Seconds, by the threads' own clocks."""

    handlers: dict[str, float]  # by function name
    origins: dict[str, float] = field(default_factory=dict)  # by the sending task's name


def pool(seconds: float) -> TrueCpu:
    """The tasks `short` and `long` send jobs of 0.2 and 2 ms to one pool of four workers."""
    jobs = {"short": (handlers.request_200us, 10), "long": (handlers.request_2ms, 1)}
    used = dict.fromkeys(jobs, 0.0)

    async def send(name: str, workers: ThreadPoolExecutor) -> None:
        handler, count = jobs[name]
        for _ in range(count):
            used[name] += await asyncio.get_running_loop().run_in_executor(workers, handler)

    async def serve() -> None:
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(4) as workers:
            while time.monotonic() < end:
                await asyncio.gather(*(asyncio.create_task(send(n, workers), name=n) for n in jobs))

    handlers.calibrate()
    asyncio.run(serve())
    return TrueCpu({jobs[name][0].__name__: cpu for name, cpu in used.items()}, used)


def thread_per_request(handler: Handler, seconds: float) -> TrueCpu:
    """Each request gets a new thread, as soon as the last has ended."""
    used: list[float] = []
    handlers.calibrate()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        thread = threading.Thread(target=lambda: used.append(handler()))
        thread.start()
        thread.join()
    return TrueCpu({handler.__name__: sum(used)})


def lasting_threads(count: int, mix: Sequence[Handler], pause: float, seconds: float) -> TrueCpu:
    """Threads that each wait for `pause` seconds on average, serve a request, and wait again."""
    used: dict[Handler, list[float]] = {handler: [] for handler in mix}
    weights = [1 / handlers.SECONDS[handler] for handler in mix]

    def serve() -> None:
        while time.monotonic() + (wait := random.expovariate(1 / pause)) < end:
            time.sleep(wait)
            [handler] = random.choices(mix, weights)
            used[handler].append(handler())
        time.sleep(max(end - time.monotonic(), 0))

    handlers.calibrate()
    end = time.monotonic() + seconds
    threads = [threading.Thread(target=serve) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return TrueCpu({handler.__name__: sum(times) for handler, times in used.items()})


def many_threads(count: int, seconds: float) -> TrueCpu:
    """Threads that each serve a 1 ms request now and then, and use 40% of a core between them."""
    return lasting_threads(count, [handlers.request_1ms], count / 400, seconds)


def light_and_heavy(seconds: float) -> TrueCpu:
    """One thread serves ten requests of 1 ms to each of 10 ms."""
    return lasting_threads(1, [handlers.request_1ms, handlers.request_10ms], 0.001, seconds)


@contextlib.contextmanager
def rivals() -> Iterator[None]:
    """Two processes that only compute, for each core that this thread may use."""
    with contextlib.ExitStack() as running:
        for core in [*os.sched_getaffinity(0)] * 2:
            # It ends by itself if this process is killed.
            loop = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
            rival = running.enter_context(subprocess.Popen([sys.executable, "-I", "-c", loop]))
            running.callback(rival.kill)
            os.sched_setaffinity(rival.pid, {core})
        yield


def crowded(seconds: float) -> TrueCpu:
    """Requests of 1 and 10 ms, on a machine where the long ones must wait for a core."""
    with rivals():
        return light_and_heavy(seconds)


def mixed(seconds: float) -> TrueCpu:
    """Four threads serve requests of 0.2, 3 and 30 ms."""
    mix = [handlers.request_200us, handlers.request_3ms, handlers.request_30ms]
    return lasting_threads(4, mix, 0.002, seconds)


SERVICES: dict[str, Callable[[float], TrueCpu]] = {
    "pool": pool,
    "spawn-200us": partial(thread_per_request, handlers.request_200us),
    "spawn-1ms": partial(thread_per_request, handlers.request_1ms),
    "spawn-3ms": partial(thread_per_request, handlers.request_3ms),
    "spawn-10ms": partial(thread_per_request, handlers.request_10ms),
    "spawn-30ms": partial(thread_per_request, handlers.request_30ms),
    "threads-200": partial(many_threads, 200),
    "threads-500": partial(many_threads, 500),
    "light-heavy": light_and_heavy,
    "crowded": crowded,
    "mixed": mixed,
}
