"""The time and the resident memory that import and start add, beside ddtrace's.

Each profiler starts at its defaults in a new interpreter, in turns, with a loopback Agent. A first
start, which compiles bytecode and fills the page cache, is not counted.
"""

from collections.abc import Iterator
from statistics import median

from benchmarks.cost.options import Options
from benchmarks.harness import sink, subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target

_MODULES = {OURS: "ddprof_native", "ddtrace": "ddtrace.profiling"}


def _start(python: str, profiler: str) -> tuple[float, float]:
    """Milliseconds and MiB."""
    program = subprocesses.program(python, peers=profiler != OURS)
    script = subprocesses.ROOT / "benchmarks/cost/children/startup.py"
    with (
        sink.listening() as server,
        subprocesses.started(program, script, _MODULES[profiler], env=server.env) as process,
    ):
        seconds, resident = map(float, subprocesses.output(process, script.name).split())
    return 1e3 * seconds, resident / 2**20


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    profilers = [name for name in _MODULES if name in options.only]
    rows = []
    for python in options.python:
        rounds = [{p: _start(python, p) for p in profilers} for _ in range(options.rounds + 1)][1:]
        times, sizes = ({p: [r[p][i] for r in rounds] for p in profilers} for i in (0, 1))
        rows += [
            [_MODULES[p], python, tables.spread(times[p]), tables.spread(sizes[p])]
            for p in profilers
        ]
        if "ddtrace" in profilers:
            for what, values, limit in (("time", times, 1 / 5), ("memory", sizes, 1 / 3)):
                share = median(values[OURS]) / median(values["ddtrace"])
                yield Target(f"start-up {what} over ddtrace's", python, share, "x", high=limit)
    tables.show("Import and start", ["Module", "Python", "Time, ms", "Added memory, MiB"], rows)
