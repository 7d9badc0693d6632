"""What CPU timers cost, on programs whose stacks change quickly and that wait in different ways.

Each measurement is a new process. The figure is the rise of `sampler_cpu_ns`, which has the sampler
thread and the handlers, but not the kernel's work to deliver each signal. Each round takes a pair,
with timers and without, in random order.
"""

import random
from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target

_PROGRAMS = {
    "busy": "a thread that is always busy",
    "thread": "a thread that works 3 ms in 10",
    "pool": "two tasks that send jobs of 2 ms to a pool",
    "loop": "twenty tasks with steps of 0.5 ms",
}


def _row(python: str, name: str, options: Options) -> list[str]:
    costs: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(options.rounds):
        for timers in random.sample(list(costs), 2):
            arguments = name, timers, options.warm_up / 2, 2 * options.seconds
            program = subprocesses.program(python)
            costs[timers].append(
                subprocesses.call(program, "cost.children.timers.cost", *arguments)
            )
    ratios = [on / off for on, off in zip(*costs.values(), strict=True)]
    return [_PROGRAMS[name], python, *map(tables.spread, (*costs.values(), ratios))]


def run(options: Options) -> Iterator[Target]:
    """Measures and prints the table. There is no target."""
    tables.show(
        "CPU timers: µs in each 10 ms",
        ["Program", "Python", "With timers", "Without", "Ratio"],
        [_row(python, name, options) for python in options.python for name in _PROGRAMS],
    )
    yield from ()
