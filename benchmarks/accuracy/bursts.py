"""The table of bursts: the wall time of short requests, beside many that are idle."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from benchmarks.accuracy.options import MAIN_INTERPRETERS
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target
from testbed import bursts

_TARGET = (90, 110)
_SECONDS = 10

# What each kind is called, and how many stand idle.
_IDLE = {
    "asyncio_tasks": ("asyncio tasks", (0, 500, 10_000, 100_000)),
    "greenlets": ("gevent greenlets", (0, 500, 10_000, 100_000)),
    "threads": ("threads", (2000,)),
    "trio_tasks": ("Trio tasks", (10_000,)),
}
_SHAPES: dict[bursts.Shape, str] = {
    "spawned": "A new one per request",
    "workers": "Workers that were idle",
    "late": "Idle ones made just before",
    "anyone": "Any idle one, for each request",
}
_NOTE = "Forty clients make requests of 20 ms, at default settings. The target is {} to {}."

Cell = tuple[str, str, bursts.Shape, int]  # interpreter, kind, shape, how many are idle


def _measure(cell: Cell, seconds: float, outcome: Outcome) -> str:
    python, kind, shape, idle = cell
    what = f"{idle:,} idle {_IDLE[kind][0]} ({_SHAPES[shape].lower()})"
    subprocesses.progress(f"{what} on {python}")
    try:
        program = subprocesses.program(python)
        share = subprocesses.call(program, "accuracy.ours.burst", kind, shape, idle, seconds)
    except subprocesses.Failed as error:
        return outcome.fail(f"{what} on {python}", error)
    return outcome.check(Target(what, python, share, "%", *_TARGET), f"{share:.0f}")


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints a table for each interpreter."""
    if OURS not in options.only:
        return
    pythons, seconds = options.python or MAIN_INTERPRETERS, options.scale * _SECONDS
    crowds = [(kind, idle) for kind in options.bursts for idle in _IDLE[kind][1]]
    # Cells of one size are kept apart, as making 100,000 of anything takes a core for seconds.
    cells = [
        (python, kind, shape, idle)
        for python in pythons
        for shape in _SHAPES
        for kind, idle in crowds
        if shape in bursts.KINDS[kind]
    ]
    with ThreadPoolExecutor(options.jobs) as workers:
        texts = workers.map(lambda cell: _measure(cell, seconds, outcome), cells)
        found = dict(zip(cells, texts, strict=True))
    for python in pythons:
        rows = [
            [f"{idle:,} {_IDLE[kind][0]}"]
            + [found.get((python, kind, shape, idle), "") for shape in _SHAPES]
            for kind, idle in crowds
        ]
        title = f"Wall time of a {seconds:g} s burst on {python}, % of its own clocks"
        tables.show(title, ["Idle", *_SHAPES.values()], rows, _NOTE.format(*_TARGET))
