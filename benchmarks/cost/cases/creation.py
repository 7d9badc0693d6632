"""What making a greenlet or a task costs under a profiler, and after it has stopped.

What a profiler hooks here may outlast it, so the other side is a process that never started one.
The two take turns in paired slices (see paired.py). A process can be a few percent faster than its
twin throughout, so each round has new ones, and the table gives the median and range of the rounds.
"""

import contextlib
from collections.abc import Iterator
from statistics import median

from benchmarks.cost.options import Options
from benchmarks.harness import paired, subprocesses, tables
from benchmarks.harness.targets import Target

_CALLS = {
    "greenlet": "`greenlet(f)`, never run",
    "greenlet-run": "`greenlet(f).switch()`",
    "task": "`create_task(f())`, run to its end",
}


@contextlib.contextmanager
def _slices(python: str, name: str, profiler: str) -> Iterator[paired.Slice]:
    program = subprocesses.program(python)
    command = subprocesses.command(program, "cost.children.creation.serve", name, profiler)
    with subprocesses.started(*command, env={"PYTHONHASHSEED": "0"}) as process:

        def one_slice() -> float:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            return subprocesses.figure(r"^([\d.e-]+)$", process.stdout.readline())

        yield one_slice


def _compare(python: str, name: str, profiler: str, seconds: float) -> paired.Comparison:
    with _slices(python, name, "never") as plain, _slices(python, name, profiler) as ours:
        return paired.compare(plain, ours, seconds)


def _row(python: str, name: str, options: Options) -> list[str]:
    seconds = options.paired_seconds / 15
    running, stopped = (
        [_compare(python, name, profiler, seconds) for _ in range(options.rounds)]
        for profiler in ("running", "stopped")
    )
    base = 1e9 * median(result["base"] for result in running + stopped)
    ratios = ([result["ratio"] for result in results] for results in (running, stopped))
    return [_CALLS[name], python, tables.number(base), *map(tables.spread, ratios)]


def run(options: Options) -> Iterator[Target]:
    """Measures and prints the table. There is no target."""
    tables.show(
        "Making greenlets and tasks",
        ["Call", "Python", "Never profiled, ns", "Times, while profiled", "Times, after stop()"],
        [_row(python, name, options) for python in options.python for name in _CALLS],
    )
    yield from ()
