"""In a child: runs a real program, a service or a burst under ddprof-native, as a user would."""

import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import ddprof_native
from ddprof_native import Profile
from testbed import bursts, contention, programs, self_time, services

_Result = TypeVar("_Result")


def _profiled(work: Callable[[], _Result], timers: bool, record: bool) -> tuple[_Result, Profile]:
    if record:
        with ddprof_native.record(**({} if timers else {"cpu_timers": False})) as recording:
            result = work()
        return result, recording.profile
    if not timers:
        os.environ["DDPROF_NATIVE_CPU_TIMERS"] = "false"
    os.mkdir("profiles")
    with ddprof_native.Profiler(output_prefix="profiles/"):
        result = work()
    return result, Profile.load("profiles")


def _leaves(profile: Profile, sample_type: str) -> Iterator[tuple[str, str, float]]:
    for sample in profile.samples:
        # The references give a collection to the function that set it off. Any other marker
        # stays, and so counts as the wrong function.
        leaf = next((f for f in reversed(sample.frames) if f.name != "<GC>"), sample.frames[-1])
        yield leaf.name, leaf.file, sample.values[sample_type]


def program(timers: bool, record: bool, name: str, seconds: float) -> dict[str, self_time.SelfTime]:
    """Self time in a real program, for `cpu` and `wall`."""
    job = programs.prepare(name)
    _, profile = _profiled(lambda: programs.repeat(job, seconds), timers, record)
    return {
        clock: self_time.tally(_leaves(profile, f"{clock}-time"), profile.total(f"{clock}-samples"))
        for clock in ("cpu", "wall")
    }


def _percentage(part: Profile, true_seconds: float) -> float:
    return part.total("cpu-time") / 1e7 / true_seconds if true_seconds else float("nan")


def service(
    timers: bool, record: bool, name: str, seconds: float, cores: list[int]
) -> dict[str, dict[str, float]]:
    """The profile's CPU as a percentage of the truth, for `handlers` and `origins`."""
    os.sched_setaffinity(0, cores)  # before any thread starts, so that the profiler's inherit it
    true, profile = _profiled(lambda: services.SERVICES[name](seconds), timers, record)
    return {
        "handlers": {
            handler: _percentage(profile.filter(function=handler), cpu)
            for handler, cpu in true.handlers.items()
        },
        "origins": {
            task: _percentage(profile.filter(labels={"origin task name": task}), cpu)
            for task, cpu in true.origins.items()
        },
    }


def burst(kind: str, shape: bursts.Shape, idle: int, seconds: float) -> float:
    """The profile's wall time under `query`, as a percentage of the truth."""
    os.mkdir("profiles")
    profiler = ddprof_native.Profiler(output_prefix="profiles/")
    true_seconds = bursts.run(kind, profiler, idle=idle, seconds=seconds, shape=shape)
    return Profile.load("profiles").filter(function="query").total("wall-time") / 1e7 / true_seconds


def contended(kind: str, computes: bool, seconds: float, cores: list[int]) -> tuple[float, float]:
    """The profile's wait, and the hold that it gives to the right function, as percentages."""
    os.sched_setaffinity(0, cores)
    end = time.monotonic() + seconds
    timings, profile = _profiled(
        lambda: contention.run(kind, computes, lambda: time.monotonic() < end), True, False
    )
    score = contention.score(profile, timings)
    return 100 * score.wait_ratio, 100 * score.right_holders
