"""Attaches py-spy to a child, and reads its collapsed stacks."""

import contextlib
import math
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import meter, subprocesses
from benchmarks.peers import subject
from testbed import self_time, truth

# For CPU it keeps the threads that the kernel runs, and can also ask that they hold the GIL.
_MODES = {"bursts": ["--gil"], "native_bursts": [], "contention": []}


@contextlib.contextmanager
def _recording(
    python: str, pid: int, *options: object, pausing: bool
) -> Iterator[tuple["subprocess.Popen[str]", Path]]:
    program = subprocesses.program(python, "py-spy", peers=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "stacks")
        words = ["record", "--pid", pid, "--format", "raw", "--output", path, *options]
        words += [] if pausing else ["--nonblocking"]
        with subprocesses.started(program, *words, stderr=subprocess.PIPE) as process:
            yield process, path


def _lines(path: Path) -> Iterator[tuple[list[str], int]]:
    """Each stack's frames, as `name (file)` or `name (file:line)`, and its count."""
    for line in path.read_text(errors="replace").splitlines():
        frames, _, count = line.rpartition(" ")
        if count.isdecimal():
            yield [frame for frame in frames.split(";") if frame], int(count)


def _stacks(path: Path) -> Iterator[tuple[tuple[str, ...], int]]:
    for frames, count in _lines(path):
        yield tuple(frame.partition(" (")[0] for frame in frames), count


def cost(
    python: str, workload: str, warm_up: float, seconds: float, *, pausing: bool
) -> meter.Cost:
    """Its cost when it records every thread."""
    with (
        subject.running(subprocesses.program(python), "for_cost", workload) as pid,
        _recording(python, pid, "--rate", meter.RATE, "--idle", pausing=pausing) as (process, path),
    ):
        assert process.stdout
        process.stdout.readline()  # it says when it begins to sample
        start = time.monotonic()
        cpu = subject.cores_used(process.pid, warm_up, seconds)
        process.send_signal(signal.SIGINT)
        elapsed = time.monotonic() - start
        said = subprocesses.output(process, "py-spy")
        read = sum(count for stack, count in _stacks(path) if "<module>" in stack)
    ticks = read + subprocesses.figure(r"Errors: (\d+)", said)
    stacks = subprocesses.figure(r"Samples: (\d+)", said) / max(ticks, 1)
    return meter.Cost(cpu=cpu, rate=ticks / elapsed, stacks=stacks)


def sample(
    python: str, workload: str, seconds: float, rate: int, *, pausing: bool
) -> list[truth.Sample]:
    """What it saw of a workload of known truth."""
    whole_seconds = math.ceil(seconds)
    options = ["--rate", rate, "--duration", whole_seconds, *_MODES.get(workload, ["--idle"])]
    with (
        subject.running(subprocesses.program(python), "for_accuracy", workload) as pid,
        _recording(python, pid, *options, pausing=pausing) as (process, path),
    ):
        errors = subprocesses.figure(r"Errors: (\d+)", subprocesses.output(process, "py-spy"))
        seen = [truth.Sample(stack, count, count) for stack, count in _stacks(path)]
    if workload == "contention":
        # It leaves a thread out of the ticks at which it finds it idle.
        left_out = rate * whole_seconds - errors - sum(s.wall for s in seen if "doze" in s.stack)
        seen.append(truth.Sample(("doze",), left_out, state="blocked"))
    return [*seen, truth.Sample((), errors)]


def leaves(
    python: str, pid: int, seconds: float, rate: int, *, pausing: bool
) -> self_time.SelfTime:
    """Samples by leaf, of a running process. `python` names the environment that has py-spy."""
    options = ["--rate", rate, "--duration", math.ceil(seconds), "--idle", "--nolineno"]
    with _recording(python, pid, *options, pausing=pausing) as (process, path):
        subprocesses.output(process, "py-spy")
        found = [
            (name, file.removesuffix(")"), count)
            for frames, count in _lines(path)
            if frames
            for name, _, file in [frames[-1].partition(" (")]
        ]
    return self_time.tally(found, sum(count for _, _, count in found))
