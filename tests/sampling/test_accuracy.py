"""The sampler against workloads whose true profile is known. `make accuracy` has the long form."""

import dataclasses
import importlib.util
import math
import sysconfig
import time

import pytest
from sampling import after_ticks, idle, least_delayed, running, spin, wait_until_idle
from support import until

from ddprof_native import record
from testbed import ours, truth

pytestmark = pytest.mark.interpreter

TICKS = 12000  # a share's standard error is then 0.46 points


def fresh_copy(module):
    spec = importlib.util.spec_from_file_location(module.__name__, module.__file__)
    copy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy


def at_depth(depth, function, *arguments):
    return at_depth(depth - 1, function, *arguments) if depth else function(*arguments)


def weighted_by(sample_type, profile):
    profile = profile.filter(awaiting=False)
    return [
        dataclasses.replace(sample, wall=raw.values[sample_type])
        for sample, raw in zip(ours.samples(profile), profile.samples, strict=True)
    ]


def samples_of(workload):
    """Twins are equally fast only on average over the addresses of their code and their frames, so
    each round has new ones. Only ticks before which the thread had moved count: on a busy machine
    the others repeat. test_cpu.py has the stacks that timers take.
    """
    samples, copies = [], []
    for _ in until(lambda: sum(sample.wall for sample in samples) >= TICKS):
        with record(rate=5000, cpu_timers=False) as recording:
            for depth in range(0, 56, 7):
                copies.append(fresh_copy(truth))
                at_depth(depth, copies[-1].WORKLOADS[workload], 0.08)
        samples.extend(weighted_by("cpu-samples", recording.profile))
    return samples


@pytest.mark.slow
@pytest.mark.timing
@pytest.mark.parametrize("workload", ["calls", "generators", "tasks", "unlike"])
def test_stacks_that_change_all_the_time_are_real_and_fairly_shared(workload):
    samples = samples_of(workload)
    measures = truth.stack_measures(samples)

    impossible = [sample.stack[-4:] for sample in samples if truth.is_impossible(sample)]
    assert measures["impossible"] <= 0.1, impossible
    assert measures["unreadable"] <= 1
    assert math.isclose(measures["left"], 50, abs_tol=3)


@pytest.mark.timing
@pytest.mark.parametrize(("workload", "least"), [("bursts", 95), ("native_bursts", 90)])
def test_the_cpu_of_bursts_goes_to_the_work_and_not_to_the_sleep(workload, least):
    profiles = [least_delayed(lambda: ours.record(workload, 0.3, rate=1000)) for _ in range(5)]

    assert truth.cpu_on_work([s for each in profiles for s in ours.samples(each)]) >= least


@pytest.mark.timing
@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED"), reason="there is no GIL")
def test_of_three_threads_that_want_the_gil_two_wait_for_it():
    """The recording leaves out their start and their end, when there are fewer than three."""
    with running(idle, spin, spin, spin) as threads:
        wait_until_idle(threads[:1])
        with record() as recording:
            for _ in until(after_ticks(recording, 1000)):
                time.sleep(0.25)  # each time it wakes, this thread is a fourth that wants the GIL
    samples = weighted_by("wall-samples", recording.profile)  # so a late tick counts only once

    # On a busy machine the GIL also lies free while its next holder waits for a core.
    assert truth.state_share(samples, "spin", "running") <= 36
    assert truth.state_share(samples, "spin", "gil-wait") >= 55
    assert truth.state_share(samples, "idle", "blocked") >= 95


def test_the_measures_notice_a_wrong_profile():
    true = truth.Sample(("calls", "left", "left"), wall=6)
    mixed = truth.Sample(("calls", "left", "right"), wall=1)
    rootless = truth.Sample(("right_filter", "right_source"), wall=2)
    unread = truth.Sample((), wall=1)

    measures = truth.stack_measures([true, mixed, rootless, unread])

    assert measures == {"impossible": 30, "unreadable": 10, "left": 75}
