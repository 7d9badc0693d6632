"""A process of idle threads, which is profiled when it is told to."""

import sys
import threading
import time

from ddprof_native import Profiler


def _beat() -> None:
    while True:
        time.sleep(0.1)


def obey(threads: int, beats: int, max_overhead: float) -> None:
    """Answers each line with the count of ticks. The line `start` starts the profiler."""
    for target in [threading.Event().wait] * threads + [_beat] * beats:
        threading.Thread(target=target, daemon=True).start()
    profiler = Profiler(output_prefix="profile", max_overhead=max_overhead)
    for line in sys.stdin:
        if line == "start\n":
            profiler.start()
        print(profiler.stats()["ticks"], flush=True)
