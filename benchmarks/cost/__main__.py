"""Measures what the profiler costs, and prints Markdown. Run it with `make bench ARGS=...`.

Each file in cases/ gives its method. A missed target is marked, but only a measurement that could
not be taken makes the exit status 1. For an interpreter other than the two defaults, first run
`make build bench-env PY=...`.
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.cost.cases import (
    closing,
    creation,
    exceptions,
    hooks,
    idle,
    locks,
    memory,
    requests,
    sandbox,
    startup,
    switches,
    throughput,
    ticks,
    timers,
)
from benchmarks.cost.options import Options
from benchmarks.harness import subprocesses, tables, targets
from benchmarks.harness.arguments import add_list, positive
from benchmarks.harness.workloads import WORKLOADS

CASES = {
    "ticks": ticks.run,
    "timers": timers.run,
    "closing": closing.run,
    "throughput": throughput.run,
    "hooks": hooks.run,
    "requests": requests.run,
    "switches": switches.run,
    "creation": creation.run,
    "memory": memory.run,
    "locks": locks.run,
    "exceptions": exceptions.run,
    "startup": startup.run,
    "idle": idle.run,
    "sandbox": sandbox.run,
}


def _parse() -> Options:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    add_list(parser, "--cases", CASES)
    add_list(parser, "--python", subprocesses.INTERPRETERS, default=("3.11", "3.14"))
    add_list(parser, "--only", ticks.PROFILERS)
    add_list(parser, "--workloads", WORKLOADS)
    for flag, kind, default, meaning in (
        ("--rounds", int, 3, "repeats of each cell"),
        ("--seconds", float, 1, "the span of one measurement of ticks"),
        ("--warm-up", float, 1, "seconds before that span"),
        ("--paired-seconds", float, 30, "for each throughput; other paired cases take a part"),
        ("--window-ticks", int, closing.WINDOW_TICKS, "in the window that is closed"),
    ):
        note = f"{meaning} (default: {default})"
        parser.add_argument(flag, type=positive(kind), default=default, metavar="N", help=note)
    chart = Path("build/bench.svg")
    parser.add_argument("--chart", type=Path, default=chart, help=f"(default: {chart})")
    return Options(**vars(parser.parse_args()))


def main() -> int:
    """Returns the exit status."""
    options = _parse()
    print(tables.machine(), end="\n\n", flush=True)
    measured: list[targets.Target] = []
    status = 0
    for name in options.cases:
        if name != "ticks" and subprocesses.OURS not in options.only:
            continue
        start = time.monotonic()
        try:
            for target in CASES[name](options):
                measured.append(target)
        except subprocesses.Failed as error:
            print(f"**The case `{name}` failed:** {error}\n", flush=True)
            status = 1
        subprocesses.progress(f"{name}: took {time.monotonic() - start:.0f} s")
    targets.show("Targets", measured)
    return status


if __name__ == "__main__":
    sys.exit(main())
