"""The profilers that run on real programs, and the reference for each interpreter."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.accuracy.options import MAIN_INTERPRETERS, NO_TIMERS
from benchmarks.accuracy.profilers import PEERS_PYTHON
from benchmarks.harness import meter, sink, subprocesses
from benchmarks.harness.subprocesses import OURS, programs_environment
from benchmarks.peers import pyspy, stdlib, subject
from testbed.self_time import SelfTime

# py-spy stops a deep stack for most of a millisecond. At 1 kHz it falls behind and catches up in
# bursts that read one moment many times, which multiplies the noise and so excuses real errors.
_REFERENCE_RATE = 250

Clocks = dict[str, SelfTime]  # for `cpu` and `wall`


@dataclass(frozen=True)
class Profiler:
    """A profiler, in one configuration and on one interpreter."""

    title: str
    run: Callable[[str, float], Clocks]  # a program and its seconds
    has_target: bool = False


def _ours(python: str, timers: bool, record: bool, name: str, seconds: float) -> Clocks:
    arguments = ("accuracy.ours.program", timers, record, name, seconds)
    return dict(
        subprocesses.call(
            subprocesses.program(python), *arguments, env=programs_environment(python)
        )
    )


def _ddtrace(rate: int, name: str, seconds: float) -> Clocks:
    python = subprocesses.program(PEERS_PYTHON, peers=True)
    with sink.listening() as server:
        env = server.env | programs_environment(PEERS_PYTHON)
        return dict(
            subprocesses.call(python, "peers.ddtrace.program", name, seconds, rate, env=env)
        )


def _attached(python: str, rate: int, name: str, seconds: float, *, pausing: bool) -> SelfTime:
    interpreter = subprocesses.program(python)
    with subject.running(interpreter, "for_program", name, env=programs_environment(python)) as pid:
        if python == stdlib.PYTHON:
            return stdlib.leaves(pid, seconds, rate, pausing=pausing)
        return pyspy.leaves(PEERS_PYTHON, pid, seconds, rate, pausing=pausing)


def _stdlib(rate: int, name: str, seconds: float) -> Clocks:
    found = _attached(stdlib.PYTHON, rate, name, seconds, pausing=False)
    return {"cpu": found, "wall": found}


def reference(python: str, name: str, seconds: float) -> SelfTime:
    """From a sampler that pauses the program. That never waits, so this serves for both clocks."""
    return _attached(python, _REFERENCE_RATE, name, seconds, pausing=True)


def chosen(options: argparse.Namespace) -> dict[str, list[Profiler]]:
    """Those that the options ask for, by interpreter. Peers sample as often as ours."""
    rate = 1000 if options.record else meter.RATE
    found: dict[str, list[Profiler]] = {}
    for python in options.python or MAIN_INTERPRETERS:
        for key, title in ((OURS, "ddprof-native"), (NO_TIMERS, "ddprof-native, no timers")):
            if key in options.only:
                run = partial(_ours, python, key == OURS, options.record)
                found.setdefault(python, []).append(Profiler(title, run, has_target=key == OURS))
    for key, python, peer in (
        ("ddtrace", PEERS_PYTHON, Profiler("ddtrace", partial(_ddtrace, rate))),
        ("stdlib", stdlib.PYTHON, Profiler("`profiling.sampling`", partial(_stdlib, rate))),
    ):
        if key in options.only and python in (options.python or [python]):
            found.setdefault(python, []).append(peer)
    return found
