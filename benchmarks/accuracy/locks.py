"""The table of locks: the waits for one, and its holders, beside the contenders' own clocks."""

import argparse
import itertools
import os

from benchmarks.accuracy.options import MAIN_INTERPRETERS
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target
from testbed import contention

_SECONDS = 10
_NOTE = (
    "Sections of 1 and 3 ms, at default settings. A cell is the profile's wait as a percentage of "
    "the true one (target: 90 to 110), and then the percentage of the true holds that it gives to "
    "the right function (at least 85)."
)


def _cell(
    kind: str, python: str, computes: bool, cores: int, seconds: float, outcome: Outcome
) -> str:
    what = f"{kind}, {'computing' if computes else 'asleep'}, on {cores} cores"
    subprocesses.progress(f"{what} on {python}")
    try:
        wait, right = subprocesses.call(
            subprocesses.program(python),
            "accuracy.ours.contended",
            *(kind, computes, seconds, sorted(os.sched_getaffinity(0))[-cores:]),
        )
    except subprocesses.Failed as error:
        return outcome.fail(f"{what} on {python}", error)
    targets = [
        Target(f"the wait for {what}", python, wait, "%", low=90, high=110),
        Target(f"the holders of {what}", python, right, "%", low=85),
    ]
    return " / ".join(outcome.check(target, f"{target.value:.0f}") for target in targets)


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints the table."""
    if OURS not in options.only:
        return
    setups = list(itertools.product((False, True), map(int, options.cores)))
    seconds = _SECONDS * options.scale
    rows = [
        [kind, python, *(_cell(kind, python, *setup, seconds, outcome) for setup in setups)]
        for kind in contention.LOCKS
        for python in options.python or MAIN_INTERPRETERS
    ]
    header = [f"{'Computing' if computes else 'Asleep'}, cores: {n}" for computes, n in setups]
    tables.show("Contended locks, % of the truth", ["Lock", "Python", *header], rows, _NOTE)
