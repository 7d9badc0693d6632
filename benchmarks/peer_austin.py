"""Attaches Austin to a child, in its wall-time mode and with its cheaper, binary output."""

import signal
import subprocess

import children
import meter
import subject
from crowds import CROWDS

_INTERRUPTED = (0, signal.SIGINT, 256 - signal.SIGINT)


def cost(python: str, crowd: str, warm_up: float, seconds: float) -> meter.Cost:
    """Its cost, with the ticks from its closing statistics."""
    program = children.program(python, "austin", peers=True)
    options = ["--interval", 1_000_000 // meter.RATE, "--binary", "--output", "stacks"]
    with (
        subject.running(children.program(python), "crowd", crowd) as pid,
        children.started(program, *options, "--pid", pid, stderr=subprocess.PIPE) as process,
    ):
        cpu = subject.cores_used(process.pid, warm_up, seconds)
        process.send_signal(signal.SIGINT)
        said = children.output(process, "austin", statuses=_INTERRUPTED)
    threads = CROWDS[crowd].threads + 1
    ticks = children.figure(r"Error rate : \d+/(\d+)", said) / threads  # it counts each thread's
    elapsed = children.figure(r"Sampling duration : ([\d.]+)", said)
    return meter.Cost(cpu=cpu, rate=ticks / elapsed, stacks=threads)
