"""Prints the seconds and the resident bytes that importing and starting a profiler add.

It is a script, and imports next to nothing, so that each profiler pays for all that it needs.
"""

import os
import sys
import time


def _resident() -> int:
    with open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _main(module: str) -> None:
    before, start = _resident(), time.perf_counter()
    __import__(module, fromlist=["Profiler"]).Profiler().start()
    seconds = time.perf_counter() - start
    time.sleep(0.3)  # its threads touch their memory at their first ticks
    print(seconds, _resident() - before, flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main(sys.argv[1])
