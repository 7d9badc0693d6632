"""The profilers that run on the twins. Each turns a workload into a list of truth.Sample."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.harness import sink, subprocesses
from benchmarks.peers import pyspy, stdlib
from testbed import truth

PEERS_PYTHON = "3.14"  # the nearest to the one that CPython's own sampler needs


@dataclasses.dataclass(frozen=True)
class Profiler:
    """A profiler, in one configuration and on one interpreter."""

    title: str
    python: str
    sample: Callable[[str, float, int], list[truth.Sample]]  # a workload, its seconds and a rate
    ours: bool = False
    sees_gil_wait: bool = True


def record(workload: str, seconds: float, rate: int) -> list[dict[str, Any]]:
    """In a child: what ddprof-native sees."""
    from testbed import ours

    return [dataclasses.asdict(seen) for seen in ours.samples(ours.record(workload, seconds, rate))]


def _from_json(samples: list[dict[str, Any]]) -> list[truth.Sample]:
    return [truth.Sample(tuple(sample.pop("stack")), **sample) for sample in samples]


def _ours(python: str, *run: object) -> list[truth.Sample]:
    return _from_json(
        subprocesses.call(subprocesses.program(python), "accuracy.profilers.record", *run)
    )


def _ddtrace(*run: object) -> list[truth.Sample]:
    python = subprocesses.program(PEERS_PYTHON, peers=True)
    with sink.listening() as server:
        return _from_json(subprocesses.call(python, "peers.ddtrace.sample", *run, env=server.env))


def _py_spy(title: str, *, pausing: bool) -> Profiler:
    sample = partial(pyspy.sample, PEERS_PYTHON, pausing=pausing)
    return Profiler(title, PEERS_PYTHON, sample, sees_gil_wait=False)


def _stdlib(title: str, *, pausing: bool) -> Profiler:
    return Profiler(
        title, stdlib.PYTHON, lambda *run: _from_json(stdlib.sample(*run, pausing=pausing))
    )


def ours_on(python: str) -> Profiler:
    """ddprof-native on one interpreter."""
    return Profiler("ddprof-native", python, partial(_ours, python), ours=True)


PEERS = {
    "ddtrace": Profiler("ddtrace", PEERS_PYTHON, _ddtrace, sees_gil_wait=False),
    "py-spy": _py_spy("py-spy (pauses)", pausing=True),
    "py-spy-nonblocking": _py_spy("py-spy --nonblocking", pausing=False),
    "stdlib": _stdlib("profiling.sampling", pausing=False),
    "stdlib-blocking": _stdlib("profiling.sampling --blocking (pauses)", pausing=True),
}
