"""What `locks` adds to an acquire, and to the sampler's work.

Speeds are paired slices (see paired.py), with the profiler at its defaults on both sides.
"""

from collections.abc import Iterator

from benchmarks.cost.children.locks import CROWDS, UNCONTENDED
from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the tables and yields the targets."""
    acquires, ticks = [], []
    for python in options.python:
        program = subprocesses.program(python)
        for name in UNCONTENDED:
            seconds = options.paired_seconds / 3
            result = subprocesses.call(program, "cost.children.locks.acquiring", name, seconds)
            slowdown, low, high = (100 * (result[key] - 1) for key in ("ratio", "low", "high"))
            base = tables.number(1e9 * result["base"])
            acquires.append([name, python, base, f"{slowdown:+.1f} ({low:+.1f} to {high:+.1f})"])
            what = f"`locks`, an uncontended {name}: slowed by"
            yield Target(what, python, slowdown, "%", high=1, interval=(low, high))
        for name in CROWDS:
            function = "cost.children.locks.sampling"
            costs = subprocesses.call(program, function, name, options.rounds, 2 * options.seconds)
            ticks.append([name, python, *map(tables.spread, costs)])
    header = ["Lock", "Python", "Off, ns", "% slower (95% interval)"]
    tables.show("Taking and releasing an uncontended lock", header, acquires)
    tables.show("The sampler's CPU, % of a core", ["Beside", "Python", "Off", "On"], ticks)
