"""Two properties of a window: an idle one does not grow, and closing one needs no GIL.

The same idle process is profiled for a short time and for a long one. A file may grow by a few
bytes as its numbers do, so the target allows a tenth. For the GIL, the program keeps it in a
native sleep that outlasts a window, and counts the files that were written meanwhile.
"""

from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    rows = []
    for python in options.python:
        program = subprocesses.program(python)
        short, long = (
            subprocesses.call(program, "cost.children.sampler.idle", options.seconds * factor)
            for factor in (1 / 3, 2)
        )
        rows += [[python, *(f"{count:,}" for count in size.values())] for size in (short, long)]
        growth = long["bytes"] / short["bytes"]
        yield Target("idle window: size with six times the ticks", python, growth, "x", high=1.1)
        written = subprocesses.call(program, "cost.children.sampler.windows_without_the_gil")
        yield Target("windows written while the program holds the GIL", python, written, "", low=1)
    title = "An idle window of 200 threads and 1,000 tasks"
    tables.show(title, ["Python", "Ticks", "Samples", "Bytes"], rows)
