"""What closing a window costs, which the steady state leaves out.

A window is filled with a minute's ticks, by sampling faster. The figure is the whole process's CPU
while stop() takes the last tick, encodes the window, compresses it, writes it to a file and frees
the sampler. Per tick, and as a share of a core, it is spread over that minute.
"""

from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import meter, subprocesses, tables
from benchmarks.harness.targets import Target
from benchmarks.harness.workloads import WORKLOADS

WINDOW_SECONDS = 60
WINDOW_TICKS = WINDOW_SECONDS * meter.RATE


def _row(python: str, workload: str, ticks: int) -> list[str]:
    env = {"DDPROF_NATIVE_MAX_OVERHEAD": "0"}  # the budget would slow the filling to a minute
    result = subprocesses.call(
        subprocesses.program(python), "cost.children.sampler.closing", workload, ticks, env=env
    )
    cpu = result["cpu"]
    figures = (result["bytes"] / 1024, 1e3 * cpu, 1e6 * cpu / ticks, 100 * cpu * meter.RATE / ticks)
    return [WORKLOADS[workload].title, python, *map(tables.number, figures)]


def run(options: Options) -> Iterator[Target]:
    """Measures and prints the table. There is no target."""
    ticks = options.window_ticks
    tables.show(
        f"Closing a window of {ticks:,} ticks ({ticks / meter.RATE:g} s)",
        ["Workload", "Python", "File, KiB", "CPU, ms", "Per tick, µs", "% of a core"],
        [
            _row(python, workload, ticks)
            for python in options.python
            for workload in options.workloads
        ],
    )
    yield from ()
