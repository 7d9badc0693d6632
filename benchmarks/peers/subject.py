"""A child process that runs a workload with no profiler, for a sampler to attach to."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.harness import meter, subprocesses, workloads
from testbed import programs, truth


def for_cost(name: str) -> None:
    """In the child: a workload of workloads.py."""

    def plan() -> workloads.Plan:
        print(flush=True)
        yield from workloads.lasting(subprocesses.TIMEOUT)

    workloads.run(workloads.WORKLOADS[name], plan())


def for_accuracy(name: str) -> None:
    """In the child: a workload of truth.py."""
    print(flush=True)
    truth.WORKLOADS[name](subprocesses.TIMEOUT)


def for_program(name: str) -> None:
    """In the child: a real program."""
    job = programs.prepare(name)
    print(flush=True)
    programs.repeat(job, subprocesses.TIMEOUT)


@contextlib.contextmanager
def running(
    python: Path, function: str, name: str, *, env: Mapping[str, str] | None = None
) -> Iterator[int]:
    """The pid of a child that is running one of the functions above."""
    with subprocesses.started(
        *subprocesses.command(python, f"peers.subject.{function}", name), env=env
    ) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise subprocesses.Failed(f"the workload {name} did not start")
        yield process.pid


def cores_used(pid: int, warm_up: float, seconds: float) -> float:
    """The CPU of a sampler's whole process over a span."""
    time.sleep(warm_up)
    first, start = meter.process_cpu(pid), time.monotonic()
    time.sleep(seconds)
    return (meter.process_cpu(pid) - first) / (time.monotonic() - start)
