"""Attaches Austin to a child, in its wall-time mode and with its cheaper, binary output."""

import signal
import subprocess

from benchmarks.harness import meter, subprocesses
from benchmarks.harness.workloads import WORKLOADS
from benchmarks.peers import subject

_INTERRUPTED = (0, signal.SIGINT, 256 - signal.SIGINT)


def cost(python: str, workload: str, warm_up: float, seconds: float) -> meter.Cost:
    """Its cost, with the ticks from its closing statistics."""
    program = subprocesses.program(python, "austin", peers=True)
    options = ["--interval", 1_000_000 // meter.RATE, "--binary", "--output", "stacks"]
    with (
        subject.running(subprocesses.program(python), "for_cost", workload) as pid,
        subprocesses.started(program, *options, "--pid", pid, stderr=subprocess.PIPE) as process,
    ):
        cpu = subject.cores_used(process.pid, warm_up, seconds)
        process.send_signal(signal.SIGINT)
        said = subprocesses.output(process, "austin", statuses=_INTERRUPTED)
    threads = WORKLOADS[workload].threads + 1
    ticks = (
        subprocesses.figure(r"Error rate : \d+/(\d+)", said) / threads
    )  # it counts each thread's
    elapsed = subprocesses.figure(r"Sampling duration : ([\d.]+)", said)
    return meter.Cost(cpu=cpu, rate=ticks / elapsed, stacks=threads)
