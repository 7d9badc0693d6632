"""A child process that runs a workload with no profiler, for a sampler to attach to."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import children
import crowds
import meter
import truth


def crowd(name: str) -> None:
    """In the child: a workload of crowds.py."""

    def plan() -> crowds.Plan:
        print(flush=True)
        yield from crowds.lasting(children.PATIENCE)

    crowds.run(crowds.CROWDS[name], plan())


def known(name: str) -> None:
    """In the child: a workload of truth.py."""
    print(flush=True)
    truth.WORKLOADS[name](children.PATIENCE)


@contextlib.contextmanager
def running(python: Path, function: str, name: str) -> Iterator[int]:
    """The pid of a child that is at work in `crowd` or `known`."""
    with children.started(*children.command(python, f"subject.{function}", name)) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise children.Failed(f"the workload {name} did not start")
        yield process.pid


def cores_used(pid: int, warm_up: float, seconds: float) -> float:
    """The CPU of a sampler's whole process over a span."""
    time.sleep(warm_up)
    first, start = meter.process_cpu(pid), time.monotonic()
    time.sleep(seconds)
    return (meter.process_cpu(pid) - first) / (time.monotonic() - start)
