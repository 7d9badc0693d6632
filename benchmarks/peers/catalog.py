"""The other profilers whose cost is measured, each in its cheapest way to do the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import meter, sink, subprocesses
from benchmarks.peers import austin, pyroscope, pyspy, stdlib

PYTHON = "3.11"  # all but CPython's own sampler support it


@dataclass(frozen=True)
class Peer:
    """A profiler in one configuration."""

    title: str
    cost: Callable[[str, float, float], meter.Cost]  # of a workload, a warm-up and a span
    unsampled: str
    sees_tasks: bool = False
    python: str = PYTHON


def _ddtrace(rate: int | None, workload: str, warm_up: float, seconds: float) -> meter.Cost:
    python = subprocesses.program(PYTHON, peers=True)
    with sink.listening() as server:
        cost: meter.Cost = subprocesses.call(
            python, "peers.ddtrace.steady", workload, rate, warm_up, seconds, env=server.env
        )
    return cost


_DDTRACE_CAPS = "all but 25 threads and 50 tasks at each tick, chosen at random and scaled up"

PEERS = {
    "ddtrace": Peer("ddtrace, 100 Hz", partial(_ddtrace, meter.RATE), _DDTRACE_CAPS, True),
    "ddtrace-defaults": Peer("ddtrace, defaults", partial(_ddtrace, None), _DDTRACE_CAPS, True),
    "py-spy": Peer("py-spy", partial(pyspy.cost, PYTHON, pausing=True), "suspended tasks"),
    "py-spy-nonblocking": Peer(
        "py-spy --nonblocking", partial(pyspy.cost, PYTHON, pausing=False), "suspended tasks"
    ),
    "austin": Peer("Austin", partial(austin.cost, PYTHON), "suspended tasks"),
    "pyroscope": Peer(
        "pyroscope-io",
        partial(pyroscope.cost, PYTHON),
        "suspended tasks, and every thread but the GIL's holder",
    ),
    "stdlib": Peer(
        "profiling.sampling",
        stdlib.cost,
        "suspended tasks in its thread mode, and threads with no task in its task mode",
        sees_tasks=True,
        python=stdlib.PYTHON,
    ),
}
