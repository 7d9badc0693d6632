"""The cost beside idle threads where CPU clocks are coarse: under gVisor, and with them rounded.

A sandbox's own clocks cannot be trusted with this, so the CPU is that of all its processes, as the
host's scheduler counts it. The same process is measured before the profiler starts, and that is
subtracted. With the default budget the rate gives way, which would hide a dearer tick, so the ticks
are also compared without one. In the second workload two threads wake ten times a second, so that
the GIL keeps changing hands.
"""

import contextlib
import itertools
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target

_LAUNCHERS = {
    "clocks rounded to 10 ms": ["env", f"LD_PRELOAD={subprocesses.ROOT}/build/coarse_clocks.so"],
    "runsc": ["runsc", "--network=none", "--ignore-cgroups", "do"],
}
_WORKLOADS = {"all idle": 0, "two wake": 2}
_BUDGET = 2  # the default
_SECONDS_TO_SETTLE = 8  # for the rate, within a budget


class _Cell(NamedTuple):
    launcher: str
    workload: str
    budget: float
    threads: int


class _Cost(NamedTuple):
    percent: float
    rate: float


def _cpu_seconds(pid: int) -> float:
    """Of a process and its descendants."""
    total = 0.0
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += int((task / "schedstat").read_text().split()[0]) / 1e9
            total += sum(_cpu_seconds(int(c)) for c in (task / "children").read_text().split())
    return total


def _measure(cell: _Cell, options: Options) -> _Cost:
    command = subprocesses.command(
        subprocesses.program(options.python[0]),
        "cost.children.sandbox.obey",
        *(cell.threads, _WORKLOADS[cell.workload], cell.budget),
    )
    with subprocesses.started(*_LAUNCHERS[cell.launcher], *command) as process:

        def tell(line: str) -> int:
            assert process.stdin
            assert process.stdout
            print(line, file=process.stdin, flush=True)
            return int(subprocesses.figure(r"(\d+)", process.stdout.readline()))

        def span(seconds: float) -> _Cost:
            ticks, cpu, start = tell(""), _cpu_seconds(process.pid), time.monotonic()
            time.sleep(seconds)
            cpu, elapsed = _cpu_seconds(process.pid) - cpu, time.monotonic() - start
            return _Cost(100 * cpu / elapsed, (tell("") - ticks) / elapsed)

        tell("")
        time.sleep(options.warm_up)
        unprofiled = span(2 * options.seconds)
        tell("start")
        time.sleep(_SECONDS_TO_SETTLE if cell.budget else options.warm_up)
        profiled = span((6 if cell.budget else 3) * options.seconds)
        subprocesses.output(process, cell.launcher)
    return _Cost(profiled.percent - unprofiled.percent, profiled.rate)


def _per_tick(cost: _Cost) -> float:
    return cost.percent * 1e4 / cost.rate if cost.rate else math.inf


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    cells = [
        *itertools.starmap(_Cell, itertools.product(_LAUNCHERS, _WORKLOADS, [0], [0, 200])),
        *(
            _Cell(launcher, "two wake", _BUDGET, n)
            for launcher in _LAUNCHERS
            for n in (0, 200, 2000)
        ),
    ]
    costs = defaultdict(list)
    for number in range(options.rounds):
        subprocesses.progress(f"sandbox: round {number + 1} of {options.rounds}")
        for cell in random.sample(cells, len(cells)):
            costs[cell].append(_measure(cell, options))
    tables.show(
        "With coarse CPU clocks",
        ["Where", "Workload", "Budget, %", "Idle threads", "% of a core", "Hz", "Per tick, µs"],
        [
            [
                *map(str, cell),
                tables.spread([cost.percent for cost in costs[cell]]),
                tables.number(median(cost.rate for cost in costs[cell])),
                tables.spread([_per_tick(cost) for cost in costs[cell]]),
            ]
            for cell in cells
        ],
    )

    python = options.python[0]
    percent = {cell: median(cost.percent for cost in costs[cell]) for cell in cells}
    tick = {cell: median(map(_per_tick, costs[cell])) for cell in cells}
    for cell in cells:
        title = f"{cell.launcher}, {cell.workload}"
        if cell.threads == 200:
            what, figures = ("cost", percent) if cell.budget else ("tick", tick)
            ratio = figures[cell] / figures[cell._replace(threads=0)]
            yield Target(
                f"{title}: {what} with 200 threads over none", python, ratio, "x", high=1.5
            )
        elif cell.threads == 2000:
            yield Target(f"{title}: cost with 2,000", python, percent[cell], "%", high=_BUDGET)
