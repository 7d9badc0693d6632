"""The tables of real servers: each view's wall time and CPU, as a percentage of its own clocks.

A profiler is switched on from outside, as in production, and covers the server's whole life.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.accuracy import server_load
from benchmarks.accuracy.options import MAIN_INTERPRETERS
from benchmarks.accuracy.outcome import Outcome
from benchmarks.accuracy.profilers import PEERS_PYTHON
from benchmarks.harness import sink, subprocesses, tables
from benchmarks.harness.subprocesses import OURS
from benchmarks.harness.targets import Target
from benchmarks.peers import ddtrace
from ddprof_native import Profile
from testbed.servers import SERVERS, Server

_TARGET = (90, 110)
# A view computes for about a fifth of the time, so at 100 Hz its standard error is about 3%.
_SECONDS = 40

_TITLES = {"fastapi": "FastAPI and SQLAlchemy under uvicorn", "gevent": "gunicorn's gevent worker"}
_CLOCKS = {"wall": "wall time", "cpu": "CPU"}
_NOTE = (
    f"{server_load.CLIENTS} keep-alive clients make up to {server_load.REQUESTS_A_SECOND} requests "
    "a second. CPU is that of a view's timed stretches, and counts only under that view. ddtrace "
    "runs under `ddtrace-run`, with stacks only and 512 frames; its private settings fix the rate "
    "at 100 Hz and lift the cap on tasks. The target for ddprof-native is {} to {}."
).format(*_TARGET)


@dataclass(frozen=True)
class Profiler:
    """A row."""

    title: str
    python: str
    ours: bool = False
    tuned: bool = False


def _chosen(options: argparse.Namespace) -> Iterator[Profiler]:
    if OURS in options.only:
        for python in options.python or MAIN_INTERPRETERS:
            yield Profiler("ddprof-native", python, ours=True)
    if "ddtrace" in options.only and PEERS_PYTHON in (options.python or [PEERS_PYTHON]):
        yield Profiler("ddtrace", PEERS_PYTHON)
        yield Profiler("ddtrace, private settings", PEERS_PYTHON, tuned=True)


def _measure(
    profiler: Profiler, server: Server, seconds: float
) -> tuple[server_load.Truth, Profile]:
    with sink.listening() as agent, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        python = [subprocesses.program(profiler.python, peers=not profiler.ours)]
        env = agent.env | subprocesses.programs_environment(profiler.python)
        if profiler.ours:
            env |= {"DDPROF_NATIVE_ENABLED": "1", "DDPROF_NATIVE_OUTPUT_PREFIX": f"{folder}/"}
        else:
            python.insert(0, subprocesses.program(profiler.python, "ddtrace-run", peers=True))
            env |= ddtrace.server_settings(folder, tuned=profiler.tuned)
        truth = server_load.run(python, server, env, seconds)
        files = list(folder.glob("*.pprof"))
        profile = Profile.load(*files) if files else None
    # Or a worker that wrote nothing would pass for a profiler that sees nothing under its views.
    if profile is None or not profile.filter(function="_spin").total("cpu-time"):
        raise subprocesses.Failed("no profile has the process that served")
    # ddtrace can see both kinds of waiting, so a row of zeros would be a fault of this set-up.
    if (
        not profiler.ours
        and not profile.filter(function="only_wait").filter(function="sleep").samples
    ):
        raise subprocesses.Failed("ddtrace did not find the loop or the hub")
    return truth, profile


def _shares(
    server: Server, view: str, truth: server_load.Truth, whole: Profile
) -> dict[str, float]:
    under = whole.filter(function=view)
    found = {"wall": under.total("wall-time")}
    if handler := server.views[view]:
        found["cpu"] = under.filter(function=handler).total("cpu-time")
    return {clock: 100 * total / truth[view, clock] for clock, total in found.items()}


def _cells(profiler: Profiler, name: str, seconds: float, outcome: Outcome) -> Iterator[str]:
    server, what = SERVERS[name], f"{name} with {profiler.title} on {profiler.python}"
    subprocesses.progress(what)
    try:
        truth, profile = _measure(profiler, server, seconds)
    except subprocesses.Failed as error:
        yield from [outcome.fail(what, error)] * len(server.views)
        return
    for view in server.views:
        parts = []
        for clock, share in _shares(server, view, truth, profile).items():
            measure, text = f"{name}: {_CLOCKS[clock]} of {view}", f"{share:.0f}"
            target = Target(measure, profiler.python, share, "%", *_TARGET)
            parts.append(outcome.check(target, text) if profiler.ours else text)
        yield " / ".join(parts)


def show(options: argparse.Namespace, outcome: Outcome) -> None:
    """Measures, and prints a table for each server."""
    for name in options.servers:
        rows = [
            [each.title, each.python, *_cells(each, name, options.scale * _SECONDS, outcome)]
            for each in _chosen(options)
        ]
        title = f"{_TITLES[name]}: wall time / CPU, % of the views' own clocks"
        tables.show(title, ["Profiler", "Python", *SERVERS[name].views], rows, _NOTE)
