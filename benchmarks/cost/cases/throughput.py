"""The throughput that a program loses to a profiler at its defaults, by the wall clock.

Both programs are timed in paired slices (see paired.py), in one process that starts and stops its
profiler between them. The CPU-bound one parses and unparses Python source. The service is FastAPI
under uvicorn, saturated from another process by eight loopback clients, of which two call an
endpoint that offloads a job. No window closes: closing.py has that cost.
"""

import contextlib
from collections.abc import Iterator

from benchmarks.cost.options import Options
from benchmarks.harness import http_load, paired, subprocesses, tables
from benchmarks.harness.targets import Target

_PATHS = ["/item/7", "/item/7", "/item/7", "/digest/1000"] * 2
# The service has so many functions that a new sampler needs several ticks to learn them.
_STRETCH = 4


def _program(python: str, seconds: float) -> paired.Comparison:
    result: paired.Comparison = subprocesses.call(
        subprocesses.program(python), "cost.children.program.compare", seconds
    )
    return result


def _service(python: str, seconds: float) -> paired.Comparison:
    command = subprocesses.command(
        subprocesses.program(python, peers=True), "cost.children.service.serve"
    )
    with subprocesses.started(*command) as server:
        assert server.stdout
        port = int(subprocesses.figure(r"(\d+)", server.stdout.readline()))
        with (
            contextlib.closing(http_load.Connection(port)) as control,
            http_load.clients(port, _PATHS) as one_round,
        ):

            def one_slice(on: bool) -> float:
                # Both kinds of slice follow a start, so that neither gains by its side effects.
                for state in (False, True) if on else (False, True, False):
                    control.send(f"/switch/{state}")
                    control.receive()
                return paired.warmed_up(one_round, _STRETCH) / len(_PATHS)

            return paired.compare(lambda: one_slice(False), lambda: one_slice(True), seconds)


def _loss(ratio: float) -> float:
    return 100 * (1 - 1 / ratio)


def run(options: Options) -> Iterator[Target]:
    """Measures, prints the table and yields the targets."""
    rows = []
    for name, measure in (("CPU-bound program", _program), ("FastAPI service", _service)):
        for python in options.python:
            result = measure(python, options.paired_seconds)
            loss, low, high = map(_loss, (result["ratio"], result["low"], result["high"]))
            speed, interval = tables.number(1 / result["base"]), f"{low:+.2f} to {high:+.2f}"
            rows.append([name, python, speed, f"{loss:+.2f}", interval, str(result["pairs"])])
            what = f"{name}: throughput lost"
            yield Target(what, python, loss, "%", high=1, interval=(low, high))
    header = ["Program", "Python", "Unprofiled, a second", "Lost, %", "95% interval", "Pairs"]
    tables.show("Throughput", header, rows)
