"""The table of breakdowns: the parts of a slow request's latency, beside its own clocks."""

import argparse
import statistics
from collections import Counter

from benchmarks.accuracy.options import MAIN_INTERPRETERS
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target

_TARGET = 15
_CROWDS = {"5,000 idle tasks": (5000, 0), "300 busy clients": (0, 300)}
_HEADER = ["Beside", "Loop", "Python", "Misplaced, mean", "Worst request", "Worst part"]
_NOTE = (
    "Ten requests of 400 ms, at default settings. What is misplaced is the share of a request's "
    "latency that is in the wrong part, or in none. The worst part is the largest error of one of "
    f"the five 80 ms parts, over all ten requests. The target for both is {_TARGET}%."
)

Clocks = Counter[str]


def _misplaced(found: Clocks, truth: Clocks) -> float:
    return 100 * (truth - found).total() / truth.total()


def _worst_part(pairs: list[tuple[Clocks, Clocks]]) -> float:
    found, truth = (sum(each, Clocks()) for each in zip(*pairs, strict=True))
    return max(100 * abs(found[part] / ns - 1) for part, ns in truth.most_common(5))


def _cells(crowd: str, loop: str, python: str, outcome: Outcome) -> list[str]:
    what = f"beside {crowd} on {loop}"
    subprocesses.progress(f"{what} on {python}")
    try:
        program, env = subprocesses.program(python), subprocesses.programs_environment(python)
        function = "accuracy.slow_service.measure"
        results = subprocesses.call(program, function, loop, *_CROWDS[crowd], env=env)
    except subprocesses.Failed as error:
        return [outcome.fail(f"{what} on {python}", error)] * 3
    pairs = [(Clocks(found), Clocks(truth)) for found, truth in results]
    errors = [_misplaced(*pair) for pair in pairs]
    return [f"{statistics.mean(errors):.1f}"] + [
        outcome.check(Target(f"{name} {what}", python, error, "%", high=_TARGET), f"{error:.1f}")
        for name, error in (("a request", max(errors)), ("a part", _worst_part(pairs)))
    ]


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints the table."""
    if OURS not in options.only:
        return
    rows = [
        [crowd, loop, python, *_cells(crowd, loop, python, outcome)]
        for crowd in _CROWDS
        for loop in ("asyncio", "uvloop")
        for python in options.python or MAIN_INTERPRETERS
    ]
    tables.show("Errors in the breakdown of a slow request, %", _HEADER, rows, _NOTE)
