"""The tables of stacks, bursts and thread states, from workloads whose true profile is known.

Each workload of truth.py runs in a new process under each profiler, one at a time. A peer runs in
its best mode for the question (see peers/), and a sample that it fails or drops is unreadable.
Peers run for half as long, as their figures decide nothing.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.accuracy import profilers
from benchmarks.accuracy.outcome import Outcome
from benchmarks.accuracy.profilers import Profiler
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target
from testbed import truth


@dataclass(frozen=True)
class Measure:
    """A percentage, and the bounds that ours must keep it in."""

    name: str
    of: Callable[[list[truth.Sample]], float]
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Run:
    """A workload at a rate, for a share of `--seconds`."""

    workload: str
    measures: tuple[Measure, ...]
    rate: int = 1000
    length: float = 1


def _stack_measure(name: str, samples: list[truth.Sample]) -> float:
    return truth.stack_measures(samples)[name]


_STACKS = (
    Measure("impossible", partial(_stack_measure, "impossible"), high=0.1),
    Measure("unreadable", partial(_stack_measure, "unreadable"), high=1),
    Measure("left", partial(_stack_measure, "left"), low=47, high=53),
)
_ON_WORK = (Measure("on the work", truth.cpu_on_work, low=95),)
_ON_NATIVE_WORK = (Measure("on the work", truth.cpu_on_work, low=90),)
_GIL_WAIT = Measure(
    "gil-wait", partial(truth.state_share, function="contend", state="gil-wait"), low=60, high=73
)
_BLOCKED = Measure("blocked", partial(truth.state_share, function="doze", state="blocked"), low=95)

# A title, its runs, and the note under it.
_TABLES = [
    (
        "Stacks at 1 kHz, % of the time",
        [Run(workload, _STACKS) for workload in ("calls", "generators", "tasks", "unlike")],
        "The truth is 0 impossible, 0 unreadable, and 50 for the left twin's share of the two.",
    ),
    (
        "CPU on the work of a thread that works 3 ms and sleeps 7 ms, %",
        [
            Run(workload, measures, rate, length)
            for workload, measures in (("bursts", _ON_WORK), ("native_bursts", _ON_NATIVE_WORK))
            # At 100 Hz, four seconds would leave a standard error of nearly two points.
            for rate, length in ((1000, 0.1), (100, 1))
        ],
        "The truth is 98 or 99. py-spy and profiling.sampling run in their GIL mode for `bursts` "
        "and in their CPU mode for `native_bursts`, which record no wall time.",
    ),
    (
        "Thread states, % of the time",
        [Run("contention", (_GIL_WAIT, _BLOCKED), length=0.15)],
        "The truth is 67 for three threads that contend, and 100 for one that sleeps. ddtrace and "
        "py-spy have no states, and are credited with `blocked` when they show no CPU.",
    ),
]


def _label(run: Run) -> str:
    return run.workload + ("" if run.rate == 1000 else f" at {run.rate} Hz")


def _cell(profiler: Profiler, run: Run, seconds: float, outcome: Outcome) -> str:
    """Runs one workload under one profiler, and checks our targets."""
    samples = profiler.sample(
        run.workload, seconds * run.length / (1 if profiler.ours else 2), run.rate
    )
    parts = []
    for measure in run.measures:
        if measure is _GIL_WAIT and not profiler.sees_gil_wait:
            parts.append("cannot")
        elif measure is _GIL_WAIT and profiler.python.endswith("t"):
            parts.append("no GIL")
        else:
            value = measure.of(samples)
            what = f"{_label(run)}: {measure.name}"
            target = Target(what, profiler.python, value, "%", measure.low, measure.high)
            text = f"{value:.2f}" if measure.high <= 1 else f"{value:.1f}"
            if math.isnan(value):
                text = "no samples"
            parts.append(outcome.check(target, text) if profiler.ours else text)
    return " / ".join(parts)


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints the tables."""
    pythons = options.python or subprocesses.INTERPRETERS
    seconds = options.scale * options.seconds
    chosen = [profilers.ours_on(python) for python in pythons if OURS in options.only]
    chosen += [profiler for name, profiler in profilers.PEERS.items() if name in options.only]
    for title, all_runs, note in _TABLES:
        runs = [run for run in all_runs if run.workload in options.workloads]
        if not runs:
            continue
        rows = []
        for profiler in chosen:
            subprocesses.progress(f"{profiler.title} on {profiler.python}: {title}")
            rows.append([profiler.title, profiler.python])
            for run in runs:
                try:
                    rows[-1].append(_cell(profiler, run, seconds, outcome))
                except subprocesses.Failed as error:
                    what = f"{profiler.title} on {profiler.python}, {_label(run)}"
                    rows[-1].append(outcome.fail(what, error))
        names = " / ".join(measure.name for measure in runs[0].measures)
        heading = f"{title}: {names}" if runs[0].measures[1:] else title
        tables.show(heading, ["Profiler", "Python", *map(_label, runs)], rows, note)
