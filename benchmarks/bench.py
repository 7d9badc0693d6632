"""Measures what the profiler costs, and prints Markdown. Run it with `make bench ARGS=...`.

Each case_*.py gives its method. A missed target is marked, but only a measurement that could not
be taken makes the exit status 1. For an interpreter other than the two defaults, first run
`make build bench-env PY=...`.
"""

import argparse
import sys
import time
from pathlib import Path

import case_closing
import case_hooks
import case_idle
import case_memory
import case_startup
import case_throughput
import case_ticks
import children
import tables
import targets
from crowds import CROWDS
from options import Options, add_list, positive

CASES = {
    "ticks": case_ticks.run,
    "closing": case_closing.run,
    "throughput": case_throughput.run,
    "hooks": case_hooks.run,
    "memory": case_memory.run,
    "startup": case_startup.run,
    "idle": case_idle.run,
}


def _parse() -> Options:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    add_list(parser, "--cases", CASES)
    add_list(parser, "--python", children.INTERPRETERS, default=("3.11", "3.14"))
    add_list(parser, "--only", case_ticks.PROFILERS)
    add_list(parser, "--workloads", CROWDS)
    for flag, kind, default, meaning in (
        ("--rounds", int, 3, "repeats of each cell"),
        ("--seconds", float, 1, "the span of one measurement of ticks"),
        ("--warm-up", float, 1, "seconds before that span"),
        ("--paired-seconds", float, 30, "for each throughput; the hooks take a part of it"),
        ("--window-ticks", int, case_closing.WINDOW_TICKS, "in the window that is closed"),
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
        if name != "ticks" and children.OURS not in options.only:
            continue
        start = time.monotonic()
        try:
            for target in CASES[name](options):
                measured.append(target)
        except children.Failed as error:
            print(f"**The case `{name}` failed:** {error}\n", flush=True)
            status = 1
        children.progress(f"{name}: took {time.monotonic() - start:.0f} s")
    targets.show("Targets", measured)
    return status


if __name__ == "__main__":
    sys.exit(main())
