"""The profilers whose accuracy is measured. Each turns a workload into a list of truth.Seen."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import children
import peer_pyspy
import peer_stdlib
import sink
import truth

PEERS_PYTHON = "3.14"  # the nearest to the one that CPython's own sampler needs


@dataclasses.dataclass(frozen=True)
class Watcher:
    """A profiler, in one configuration and on one interpreter."""

    title: str
    python: str
    watch: Callable[[str, float, int], list[truth.Seen]]  # a workload, its seconds and a rate
    ours: bool = False
    sees_gil_wait: bool = True


def record(workload: str, seconds: float, rate: int) -> list[dict[str, Any]]:
    """In a child: what ddprof-native sees."""
    import ours

    return [dataclasses.asdict(seen) for seen in ours.seen(ours.record(workload, seconds, rate))]


def _revived(samples: list[dict[str, Any]]) -> list[truth.Seen]:
    return [truth.Seen(tuple(sample.pop("stack")), **sample) for sample in samples]


def _ours(python: str, *run: object) -> list[truth.Seen]:
    return _revived(children.call(children.program(python), "watchers.record", *run))


def _ddtrace(*run: object) -> list[truth.Seen]:
    python = children.program(PEERS_PYTHON, peers=True)
    with sink.listening() as server:
        return _revived(children.call(python, "peer_ddtrace.watch", *run, env=server.env))


def _py_spy(title: str, *, pausing: bool) -> Watcher:
    watch = partial(peer_pyspy.watch, PEERS_PYTHON, pausing=pausing)
    return Watcher(title, PEERS_PYTHON, watch, sees_gil_wait=False)


def _stdlib(title: str, *, pausing: bool) -> Watcher:
    return Watcher(
        title, peer_stdlib.PYTHON, lambda *run: _revived(peer_stdlib.watch(*run, pausing=pausing))
    )


def ours_on(python: str) -> Watcher:
    """ddprof-native on one interpreter."""
    return Watcher("ddprof-native", python, partial(_ours, python), ours=True)


PEERS = {
    "ddtrace": Watcher("ddtrace", PEERS_PYTHON, _ddtrace, sees_gil_wait=False),
    "py-spy": _py_spy("py-spy (pauses)", pausing=True),
    "py-spy-nonblocking": _py_spy("py-spy --nonblocking", pausing=False),
    "stdlib": _stdlib("profiling.sampling", pausing=False),
    "stdlib-blocking": _stdlib("profiling.sampling --blocking (pauses)", pausing=True),
}
