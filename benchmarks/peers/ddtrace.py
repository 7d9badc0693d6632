"""Runs ddtrace's profiler in this process, and has its settings for a server's."""

import dataclasses
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import meter, workloads
from ddprof_native import Profile
from testbed import programs, self_time, truth

_NO_OTHER_COLLECTORS = {
    "DD_PROFILING_MEMORY_ENABLED": "false",
    "DD_PROFILING_HEAP_ENABLED": "false",
    "DD_PROFILING_LOCK_ENABLED": "false",
    "DD_PROFILING_EXCEPTION_ENABLED": "false",
}
_STACKS_ONLY = _NO_OTHER_COLLECTORS | {"_DD_PROFILING_STACK_ADAPTIVE_SAMPLING_ENABLED": "false"}


def server_settings(folder: Path, *, tuned: bool) -> dict[str, str]:
    """For `ddtrace-run`, its documented way into gevent. `tuned` adds private settings.

    Those fix its rate at 100 Hz, and have it read every task and greenlet at each tick.
    """
    every_task = _STACKS_ONLY | {"_DD_PROFILING_STACK_MAX_TASKS": "0"}
    return (every_task if tuned else _NO_OTHER_COLLECTORS) | {
        "DD_PROFILING_ENABLED": "true",
        "DD_PROFILING_MAX_FRAMES": "512",  # the default of 64 could cut a view off a deep stack
        "DD_PROFILING_OUTPUT_PPROF": f"{folder}/profile",
        "DD_PROFILING_UPLOAD_INTERVAL": "3600",  # a window's file would replace the one before
    }


def _start(rate: int | None) -> None:
    """Stack sampling alone at a fixed rate, or with None, the defaults."""
    os.environ.update(_STACKS_ONLY if rate else {}, DD_PROFILING_OUTPUT_PPROF="profile")
    from ddtrace.internal.datadog.profiling import stack
    from ddtrace.profiling import Profiler

    # It reads through a system call at first, and switches to its faster method only later.
    stack._stack._set_fast_copy_warmup_seconds(0)
    Profiler().start()
    if rate:
        stack.set_interval(1 / rate)


def _close_window() -> None:
    """Writes the open window, whose files replace those of the one before."""
    from ddtrace.internal.datadog.profiling import ddup

    for path in Path().glob("profile.*"):
        path.unlink()
    ddup.upload()


def _last_window() -> tuple[int, Profile]:
    """Its ticks, by ddtrace's own count, and its profile."""
    import zstandard

    [counters], [profile] = (Path().glob(f"*.{end}") for end in ("internal_metadata.json", "pprof"))
    decompressor = zstandard.ZstdDecompressor().decompressobj()
    profile.write_bytes(decompressor.decompress(profile.read_bytes()))
    return json.loads(counters.read_text())["sampling_event_count"], Profile.load(profile)


def steady(name: str, rate: int | None, warm_up: float, seconds: float) -> meter.Cost:
    """Its cost on a workload. It starts first, as it learns of loops and tasks through hooks."""
    results = []

    def plan() -> workloads.Plan:
        yield from workloads.lasting(warm_up)
        _close_window()
        # It reports its ticks only when a window closes, which is kept out of the span.
        cost = yield from meter.span(lambda: 0, seconds)
        _close_window()
        ticks, profile = _last_window()
        cost["rate"] = ticks / seconds
        cost["stacks"] = profile.total("wall-samples") / max(ticks, 1)
        results.append(cost)

    _start(rate)
    workloads.run(workloads.WORKLOADS[name], plan())
    return results[0]


def _seen(profile: Profile) -> list[truth.Sample]:
    seen = []
    for sample in profile.samples:
        task = str(sample.labels.get("task name", "")) or None
        # Of a loop's tasks, the one that runs gets the CPU. The others are suspended.
        if task and not sample.values["cpu-samples"]:
            continue
        stack = tuple(frame.name for frame in sample.frames if frame.file != "<native>")
        if task and stack[-1:] in (("sleep",), ("__sleep0",)):
            # When none runs, an arbitrary one gets it. That is the loop's time, not a twin's.
            stack, task = ("<loop>",), None
        cpu = sample.values["cpu-time"]
        seen.append(truth.Sample(stack, 1, cpu, None if cpu else "blocked", task))
    return seen


def sample(workload: str, seconds: float, rate: int) -> list[dict[str, Any]]:
    """What it saw of a workload of known truth. A tick that left no sample is unreadable."""
    _start(rate)
    _close_window()
    truth.WORKLOADS[workload](seconds)
    _close_window()
    ticks, profile = _last_window()
    if workload == "contention":
        seen = _seen(profile)
    else:
        seen = _seen(profile.filter(labels={"thread native id": threading.get_native_id()}))
        seen.append(truth.Sample((), max(ticks - len(seen), 0)))
    return [dataclasses.asdict(sample) for sample in seen]


def _leaves(profile: Profile, sample_type: str) -> Iterator[tuple[str, str, float]]:
    for sample in profile.samples:
        # Its frames for C calls and for the collector are self time of the function above them.
        frames = [frame for frame in sample.frames if frame.file not in ("<native>", "<runtime>")]
        if frames:
            yield frames[-1].name, frames[-1].file, sample.values[sample_type]


def program(name: str, seconds: float, rate: int) -> dict[str, self_time.SelfTime]:
    """Self time in a real program, for `cpu` and `wall`."""
    _start(rate)
    job = programs.prepare(name)
    _close_window()
    programs.repeat(job, seconds)
    _close_window()
    profile = _last_window()[1].filter(labels={"thread native id": threading.get_native_id()})
    return {
        clock: self_time.tally(_leaves(profile, f"{clock}-time"), profile.total(f"{clock}-samples"))
        for clock in ("cpu", "wall")
    }
