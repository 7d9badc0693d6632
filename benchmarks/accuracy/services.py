"""The tables of services: each handler's and origin's CPU, as a percentage of its own clock."""

import argparse
import os
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.accuracy.options import MAIN_INTERPRETERS, NO_TIMERS
from benchmarks.accuracy.outcome import Outcome
from benchmarks.harness import subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target

_WITH_TIMERS = (90, 110)
_WITHOUT_TIMERS = (85, 115)


@dataclass(frozen=True)
class Service:
    """How a service of testbed/services.py is run and shown."""

    title: str
    seconds: float
    without_timers: tuple[int, int] | None = _WITHOUT_TIMERS


# A handler that runs for a share f of n ticks has a relative standard error of sqrt((1 - f) / fn).
# These durations bring that to about 3% at 100 Hz.
_SERVICES = {
    "pool": Service("Pool jobs of 0.2 / 2 ms", 24, without_timers=None),
    "spawn-200us": Service("A thread per request of 0.2 ms", 18),
    "spawn-1ms": Service("A thread per request of 1 ms", 8),
    "spawn-3ms": Service("A thread per request of 3 ms", 5),
    "spawn-10ms": Service("A thread per request of 10 ms", 4),
    "spawn-30ms": Service("A thread per request of 30 ms", 3),
    "threads-200": Service("200 threads, 1 ms now and then", 18),
    "threads-500": Service("500 threads, 1 ms now and then", 22),
    "light-heavy": Service("One thread, requests of 1 / 10 ms", 27),
    "crowded": Service("The same, with two busy processes on each core", 45),
    "mixed": Service("Four threads, requests of 0.2 / 3 / 30 ms", 33),
}
_NOTE = (
    "The targets are {} to {} with timers, and {} to {} without, where the pool has none."
).format(*_WITH_TIMERS, *_WITHOUT_TIMERS)


@dataclass(frozen=True)
class Setup:
    """A column."""

    timers: bool
    cores: int

    def __str__(self) -> str:
        cores = "1 core" if self.cores == 1 else f"{self.cores} cores"
        return f"{'Timers' if self.timers else 'No timers'}, {cores}"


Shares = dict[str, dict[str, float]]  # of `handlers` and `origins`; empty after a failure


def _measure(
    python: str, setups: list[Setup], options: argparse.Namespace, outcome: Outcome
) -> dict[tuple[str, Setup], Shares]:
    cores = sorted(os.sched_getaffinity(0))[-2:]
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in cores:
        free.put(core)

    def run(name: str, setup: Setup, on: list[int]) -> Shares:
        what = f"{name} on {python} ({str(setup).lower()})"
        subprocesses.progress(what)
        arguments = (setup.timers, options.record, name, options.scale * _SERVICES[name].seconds)
        try:
            if len(on) < setup.cores:
                raise subprocesses.Failed("only one core is available")
            program = subprocesses.program(python)
            return dict(subprocesses.call(program, "accuracy.ours.service", *arguments, on))
        except subprocesses.Failed as error:
            outcome.fail(what, error)
            return {}

    def run_pinned(job: tuple[str, Setup]) -> Shares:
        core = free.get()
        try:
            return run(*job, [core])
        finally:
            free.put(core)

    jobs = [(name, setup) for name in options.services for setup in setups]
    pinned = [job for job in jobs if job[1].cores == 1]
    # A pinned run keeps to its core, so two can go side by side.
    with ThreadPoolExecutor(len(cores)) as workers:
        found = dict(zip(pinned, workers.map(run_pinned, pinned), strict=True))
    return found | {job: run(*job, cores) for job in jobs if job not in found}


def _figures(
    python: str, name: str, setup: Setup, shares: dict[str, float], outcome: Outcome
) -> Iterator[str]:
    bounds = _WITH_TIMERS if setup.timers else _SERVICES[name].without_timers
    for part, share in shares.items():
        what, text = f"{name}: {part} ({str(setup).lower()})", f"{share:.0f}"
        yield outcome.check(Target(what, python, share, "%", *bounds), text) if bounds else text


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints a table for each interpreter."""
    setups = [
        Setup(key == OURS, int(cores))
        for key in (OURS, NO_TIMERS)
        if key in options.only
        for cores in options.cores
    ]
    if not setups:
        return
    for python in options.python or MAIN_INTERPRETERS:
        found = _measure(python, setups, options, outcome)
        rows = []
        for name in options.services:
            titles = {"handlers": _SERVICES[name].title}
            if any(found[name, setup].get("origins") for setup in setups):
                titles["origins"] = "The same, by origin task"
            for kind, title in titles.items():
                figures = (
                    _figures(python, name, setup, found[name, setup].get(kind, {}), outcome)
                    for setup in setups
                )
                rows.append([title, *(" / ".join(each) or "failed" for each in figures)])
        title = f"CPU of services on {python}{', at 1 kHz' if options.record else ''}"
        tables.show(f"{title}, % of their own clocks", ["Service", *map(str, setups)], rows, _NOTE)
