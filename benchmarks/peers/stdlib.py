"""Attaches CPython 3.15's `profiling.sampling` to a child of the same version."""

import dataclasses
import math
import subprocess
from typing import Any

from benchmarks.harness import meter, subprocesses
from benchmarks.harness.workloads import WORKLOADS
from benchmarks.peers import subject
from testbed import self_time, truth

PYTHON = "3.15"


def cost(workload: str, warm_up: float, seconds: float) -> meter.Cost:
    """The cost of its command, when it records every thread or every task."""
    python, idle = subprocesses.program(PYTHON), WORKLOADS[workload]
    # Its binary output is the cheapest, but cannot hold tasks.
    mode = "--async-aware --async-mode all --collapsed" if idle.tasks else "--all-threads --binary"
    words = f"attach {mode} -r {meter.RATE} -d {math.ceil(warm_up + seconds)} -o stacks".split()
    with (
        subject.running(python, "for_cost", workload) as pid,
        subprocesses.started(
            python, "-m", "profiling.sampling", *words, pid, stderr=subprocess.PIPE
        ) as process,
    ):
        cpu = subject.cores_used(process.pid, warm_up, seconds)
        said = subprocesses.output(process, "profiling.sampling")
    rate = subprocesses.figure(r"Sample rate: ([\d.,]+)", said)
    read = 1 - subprocesses.figure(r"Error rate: ([\d.]+)", said) / 100
    return meter.Cost(cpu=cpu, rate=rate, stacks=read * (idle.threads + idle.tasks + 1))


def attach(pid: int, workload: str, seconds: float, rate: int, pausing: bool) -> list[Any]:
    """In a child: its own sampling loop, with a collector that keeps states and failures."""
    from profiling.sampling import constants
    from profiling.sampling.sample import SampleProfiler

    states = {
        constants.THREAD_STATUS_HAS_GIL: "running",
        constants.THREAD_STATUS_GIL_REQUESTED: "gil-wait",
        constants.THREAD_STATUS_ON_CPU: "native",
    }
    mode = {
        "bursts": constants.PROFILING_MODE_GIL,
        "native_bursts": constants.PROFILING_MODE_CPU,
        "contention": constants.PROFILING_MODE_ALL,
    }.get(workload, constants.PROFILING_MODE_WALL)
    seen = []

    class Collector:
        def collect(self, interpreters: Any) -> None:
            for thread in (t for interpreter in interpreters for t in interpreter.threads):
                stack = tuple(frame.funcname for frame in reversed(thread.frame_info))
                state = next((s for bit, s in states.items() if thread.status & bit), "blocked")
                seen.append(truth.Sample(stack, 1, 1, state))

        def collect_failed_sample(self) -> None:
            seen.append(truth.Sample((), 1))

    SampleProfiler(
        pid,
        1_000_000 // rate,
        all_threads=workload == "contention",
        mode=mode,
        skip_non_matching_threads=mode != constants.PROFILING_MODE_ALL,
        blocking=pausing,
    ).sample(Collector(), seconds)
    return [dataclasses.asdict(sample) for sample in seen]


def sample(workload: str, seconds: float, rate: int, *, pausing: bool) -> list[dict[str, Any]]:
    """What it saw of a workload of known truth."""
    python = subprocesses.program(PYTHON)
    with subject.running(python, "for_accuracy", workload) as pid:
        return list(
            subprocesses.call(python, "peers.stdlib.attach", pid, workload, seconds, rate, pausing)
        )


def attach_for_leaves(pid: int, seconds: float, rate: int, pausing: bool) -> self_time.SelfTime:
    """In a child: its own sampling loop, with a collector that keeps leaves."""
    from profiling.sampling.sample import SampleProfiler

    found: list[tuple[str, str, float]] = []

    class Collector:
        def collect(self, interpreters: Any) -> None:
            for thread in (t for interpreter in interpreters for t in interpreter.threads):
                found.extend((leaf.funcname, leaf.filename, 1) for leaf in thread.frame_info[:1])

        def collect_failed_sample(self) -> None:
            pass  # its reports leave them out too

    # Without `gc`, a collection goes to the function that set it off, as it does in py-spy.
    profiler = SampleProfiler(pid, 1_000_000 // rate, all_threads=False, gc=False, blocking=pausing)
    profiler.sample(Collector(), seconds)
    return self_time.tally(found, len(found))


def leaves(pid: int, seconds: float, rate: int, *, pausing: bool) -> self_time.SelfTime:
    """Samples by leaf, of a running process."""
    found: self_time.SelfTime = subprocesses.call(
        subprocesses.program(PYTHON), "peers.stdlib.attach_for_leaves", pid, seconds, rate, pausing
    )
    return found
