"""Has CPU timers signal threads that wait in C, and fails if any wait ends with EINTR.

Usage: timer_signals.py COUNT. A timer fires at most once in a kernel tick, so several recordings
run at once, each with timers of its own. Signals at one tick arrive together and test the same
moment, so the number of distinct ticks is printed too.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "helpers"))

from libraries import build_library
from support import HELPERS
from timers import KERNEL_HZ, Waiters, count_signals

from ddprof_native import _native, record

RECORDINGS = 16
ROUND_SECONDS = 5


def run_round(waiters: Waiters) -> tuple[int, int]:
    """Lower bounds on the signals that were handled, and on the ticks at which they came."""
    with contextlib.ExitStack() as stack:
        recordings = [
            stack.enter_context(record(rate=KERNEL_HZ, max_overhead=0)) for _ in range(RECORDINGS)
        ]
        time.sleep(ROUND_SECONDS)
    signals = ticks = 0
    for thread in waiters.threads:
        own = {"thread native id": thread.native_id}
        counts = [count_signals(each.profile.filter(labels=own)) for each in recordings]
        signals += sum(counts)
        ticks += max(counts)
    return signals, ticks


def main(count: int) -> None:
    if obstacle := _native.find_timer_obstacle():
        sys.exit(f"there are no CPU timers here: {obstacle}")
    started = time.monotonic()
    signals = ticks = 0
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(HELPERS / "waits.c", Path(folder))
        with Waiters(library, pairs=min(len(os.sched_getaffinity(0)), 8)) as waiters:
            while signals < count:
                more_signals, more_ticks = run_round(waiters)
                assert more_signals > 0, "no timer fired"
                assert not any(waiters.interrupted.values()), f"EINTR from {waiters.interrupted}"
                signals += more_signals
                ticks += more_ticks
            calls = ", ".join(f"{number:,} {name}" for name, number in waiters.calls.items())
            print(
                f"At least {signals:,} timer signals, at {ticks:,} distinct kernel ticks, in "
                f"{time.monotonic() - started:.0f} s: no EINTR from {calls}"
            )
            with record():
                sent = waiters.interrupt_every_kind()
            print(
                f"The control: {sent:,} signals by tgkill() gave "
                f"{sum(waiters.interrupted.values()):,} EINTRs, from every kind of call"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]))
