"""What a switch between greenlets costs under a profiler at its defaults, beside 10,000 that sleep.

Each trip to another greenlet and back is compared with itself unprofiled, in paired slices (see
paired.py). The program does nothing else, so the figure includes all that sampling takes from it.
"""

from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.targets import Target

_LIMIT = 1.02
_TRIPS = {"raw": "`greenlet.switch()` and back", "hub": "`gevent.sleep(0)`"}


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    rows = []
    for python in options.python:
        for name, what in _TRIPS.items():
            arguments = "cost.children.switches.compare", name, options.paired_seconds
            result = subprocesses.call(subprocesses.program(python), *arguments)
            ratio, low, high = result["ratio"], result["low"], result["high"]
            base, times = 1e9 * result["base"], f"{ratio:.3f} ({low:.3f} to {high:.3f})"
            rows.append([what, python, tables.number(base), times, str(result["pairs"])])
            yield Target(
                f"{what} over unprofiled", python, ratio, "x", high=_LIMIT, interval=(low, high)
            )
    header = ["Switch", "Python", "Unprofiled, ns", "Times (95% interval)", "Pairs"]
    tables.show("Greenlet switches", header, rows)
