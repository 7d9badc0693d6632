"""How much programs that do little but allocate are slowed by `memory`, and by ddtrace's.

All are paired slices (see paired.py). Our side is the whole profiler at its defaults, with `memory`
on. ddtrace's is its memory collector alone, which samples half as often at most, and hooks one
allocator domain of the three. No window closes. The last program is the worst that there can be: a
loop in C that allocates and frees an integer, and does nothing else.
"""

from collections.abc import Iterator

from benchmarks.cost.children.memory import PROGRAMS
from benchmarks.cost.options import Options
from benchmarks.harness import paired, sink, subprocesses, tables
from benchmarks.harness.targets import Target


def _slowdown(result: paired.Comparison) -> tuple[float, float, float]:
    return 100 * (result["ratio"] - 1), 100 * (result["low"] - 1), 100 * (result["high"] - 1)


def _cell(result: paired.Comparison) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*_slowdown(result))


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    seconds = options.paired_seconds / 2
    rows = []
    for python in options.python:
        for name in PROGRAMS:
            ours = subprocesses.call(
                subprocesses.program(python), "cost.children.memory.ours", name, seconds
            )
            slowdown, low, high = _slowdown(ours)
            what = f"`memory`, {name}: slowed by"
            yield Target(what, python, slowdown, "%", high=3, interval=(low, high))
            floor = subprocesses.call(
                subprocesses.program(python), "cost.children.memory.floor", name, seconds / 3
            )
            rows.append([name, python, _cell(ours), _cell(floor), ""])
            if "ddtrace" in options.only:
                with sink.listening() as server:
                    peer = subprocesses.program(python, peers=True)
                    theirs = subprocesses.call(
                        peer, "cost.children.memory.ddtrace", name, seconds / 2, env=server.env
                    )
                rows[-1][-1] = _cell(theirs)
                bound = _slowdown(theirs)[0]
                what += ", against ddtrace"
                yield Target(what, python, slowdown, "%", high=bound, interval=(low, high))
    header = ["Program", "Python", "Ours, % slower (95% interval)", "An empty hook", "ddtrace"]
    tables.show("Memory profiling", header, rows)
