"""What `exceptions` adds to code that raises nothing, and to each exception. Needs Python 3.12.

All are paired slices (see paired.py), with the profiler at its defaults on both sides. Each slice
has a new profiler, so the captures with which a round begins fall in the warm-up.
"""

from collections.abc import Iterator

from benchmarks.cost.children.exceptions import QUIET, RAISING
from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    rows = []
    for python in options.python:
        for name in QUIET | RAISING:
            result = subprocesses.call(
                subprocesses.program(python),
                "cost.children.exceptions.ours",
                name,
                options.paired_seconds / 3,
            )
            if result is None:
                break
            slowdown, low, high = (100 * (result[key] - 1) for key in ("ratio", "low", "high"))
            base = 1e9 * result["base"]
            times = map(tables.number, (base, base * result["ratio"]))
            rows.append([name, python, *times, f"{slowdown:+.1f} ({low:+.1f} to {high:+.1f})"])
            if name in QUIET:
                what = f"`exceptions`, {name}: slowed by"
                yield Target(what, python, slowdown, "%", high=1, interval=(low, high))
    header = ["Step", "Python", "Off, ns", "On, ns", "% slower (95% interval)"]
    tables.show("Raised exceptions", header, rows)
