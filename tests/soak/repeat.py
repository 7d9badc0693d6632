"""Repeats a change of state until a rare race would have shown: `repeat.py SCENARIO COUNT`."""

import faulthandler
import os
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from processes import allocators, held_by_process
from support import MEMORY, dead_agent, wait_until

from ddprof_native import Profiler, ProfilerError, record


def start_unless_running(profiler):
    try:
        profiler.start()
    except ProfilerError as error:
        assert "already running" in str(error)


def forks(profiler, count):
    """While new code churns the caches, every child starts a thread and is sampled."""
    with profiler:
        for n in range(count):
            exec(f"def job_{n}(): sum(range(5000))\njob_{n}()", {})
            if (pid := os.fork()) == 0:
                thread = threading.Thread(target=int)
                thread.start()
                thread.join()
                wait_until(lambda: profiler.stats()["samples"])
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0


def cycles(profiler, count):
    """Four threads share one profiler, and each has recordings of its own."""

    def cycle(n):
        start_unless_running(profiler)
        profiler.stats()
        if n % 10 == 0:
            profiler.flush()
        if n % 10 == 1:
            with record(**MEMORY):
                pass
        profiler.stop(flush=n % 3 == 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cycle, range(count)))


def interruptions(profiler, count):
    """A signal handler calls in at random places in start(), flush() and stop()."""
    parent = os.getpid()
    actions = [profiler.stop, profiler.flush, lambda: start_unless_running(profiler), os.fork]
    left = count

    def interrupt(*_):
        nonlocal left
        left -= 1
        if pid := random.choice(actions)():
            assert os.waitpid(pid, 0)[1] == 0
        if left and os.getpid() == parent:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-3))

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1e-3)
    while left and os.getpid() == parent:
        start_unless_running(profiler)
        profiler.flush()
        profiler.stop()
    profiler.stop()
    if os.getpid() != parent:
        os._exit(held_by_process()[0] - 1)


def main(scenario, count):
    faulthandler.enable()
    warnings.simplefilter("ignore", DeprecationWarning)
    submit, untouched = ThreadPoolExecutor.submit, allocators()
    with dead_agent() as url, tempfile.TemporaryDirectory() as folder:
        profiler = Profiler(
            agent_url=url,
            output_prefix=f"{folder}/out",
            rate=1000,
            upload_interval="100ms",
            log_level="error",
            **MEMORY,
        )
        held = held_by_process()
        began = time.monotonic()
        {"forks": forks, "cycles": cycles, "interruptions": interruptions}[scenario](
            profiler, count
        )
        wait_until(lambda: held_by_process() == held)
        assert ThreadPoolExecutor.submit is submit
        assert allocators() == untouched
    print(f"{count} {scenario} in {time.monotonic() - began:.1f} s: no thread or descriptor left")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
