"""What closing a window costs, which the steady state leaves out.

A window is filled with a minute's ticks, by sampling faster. The figure is the whole process's CPU
while stop() takes the last tick, encodes the window, compresses it, writes it to a file and frees
the sampler. Per tick, and as a share of a core, it is spread over that minute.
"""

from collections.abc import Iterator

import children
import meter
import tables
from crowds import CROWDS
from options import Options
from targets import Target

WINDOW_SECONDS = 60
WINDOW_TICKS = WINDOW_SECONDS * meter.RATE


def _row(python: str, crowd: str, ticks: int) -> list[str]:
    env = {"DDPROF_NATIVE_MAX_OVERHEAD": "0"}  # the budget would slow the filling to a minute
    result = children.call(children.program(python), "probe_ours.closing", crowd, ticks, env=env)
    cpu = result["cpu"]
    figures = (result["bytes"] / 1024, 1e3 * cpu, 1e6 * cpu / ticks, 100 * cpu * meter.RATE / ticks)
    return [CROWDS[crowd].title, python, *map(tables.number, figures)]


def run(options: Options) -> Iterator[Target]:
    """Measures and prints the table. There is no target."""
    ticks = options.window_ticks
    tables.show(
        f"Closing a window of {ticks:,} ticks ({ticks / meter.RATE:g} s)",
        ["Workload", "Python", "File, KiB", "CPU, ms", "Per tick, µs", "% of a core"],
        [_row(python, crowd, ticks) for python in options.python for crowd in options.workloads],
    )
    yield from ()
