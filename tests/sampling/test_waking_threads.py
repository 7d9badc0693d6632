"""Short requests get their wall time, though most threads are idle and are not polled."""

import functools
import queue
import random
import threading
import time
import types

import pytest
from sampling import inside, label_values, running, spin, wait_ticks, wall
from support import TIMEOUT

from ddprof_native import record, set_trace_context

pytestmark = [pytest.mark.interpreter, pytest.mark.slow, pytest.mark.timing]

NOTHING = queue.SimpleQueue()


def wait_for(jobs, seconds):
    try:
        return jobs.get(timeout=seconds)
    except queue.Empty:
        return None


# These two have frames of one size, so a thread has the same leaf at the same address in both.
def rest(wait, jobs, seconds):
    return wait(jobs, seconds)


def request(wait, jobs, seconds):
    return wait(jobs, seconds)


def sleep(jobs, seconds):
    time.sleep(seconds)


def serve(jobs, wait, durations, done):
    while rest(wait_for, jobs, TIMEOUT):
        start = time.monotonic_ns()
        request(wait, NOTHING, 0.02)
        durations.put(time.monotonic_ns() - start)


@pytest.mark.parametrize("beside", [[], [spin]], ids=["alone", "beside a busy thread"])
@pytest.mark.parametrize("wait", [sleep, wait_for], ids=["another leaf", "the same leaf"])
def test_requests_that_wake_idle_threads_get_their_wall_time(wait, beside):
    inboxes = [queue.SimpleQueue() for _ in range(500)]
    durations = queue.SimpleQueue()
    servers = [functools.partial(serve, jobs, wait, durations) for jobs in inboxes]
    with running(*servers, *beside):
        try:
            with record(rate=200) as recording:
                time.sleep(0.12)
                wait_ticks(recording, 3)
                for jobs in inboxes:
                    jobs.put(True)
                    time.sleep(random.uniform(0, 0.01))
                true = sum(durations.get(timeout=TIMEOUT) for _ in inboxes)
        finally:
            for jobs in inboxes:
                jobs.put(None)

    assert wall(inside(recording.profile, request)) == pytest.approx(true, rel=0.1)


def test_requests_that_only_random_polls_find_are_estimated_without_span_or_timestamp():
    """Each thread waits in code of its own, so what is learnt from one is no help with the rest."""

    def serve_three(done):
        wait = types.FunctionType(wait_for.__code__.replace(), globals())
        go.wait(TIMEOUT)
        for _ in range(3):
            rest(wait, NOTHING, random.uniform(0.7, 1.4))
            with set_trace_context(1, 2):
                start = time.monotonic_ns()
                request(wait, NOTHING, 0.05)
                durations.put(time.monotonic_ns() - start)
        rest(wait, end, TIMEOUT)

    go, durations, end = threading.Event(), queue.SimpleQueue(), queue.SimpleQueue()
    with running(*[serve_three] * 400) as threads:
        try:
            with record(rate=250) as recording:
                go.set()
                true = sum(durations.get(timeout=TIMEOUT) for _ in range(3 * len(threads)))
        finally:
            for _ in threads:
                end.put(None)

    requests = inside(recording.profile, request)
    assert wall(requests) == pytest.approx(true, rel=0.25)
    assert label_values(requests, "span id") == {2, None}
    for sample in requests.samples:
        assert "end_timestamp_ns" in sample.labels or "span id" not in sample.labels
    lives = {}
    for sample in recording.profile.filter(function=serve_three.__qualname__).samples:
        thread = sample.labels["thread native id"]
        lives[thread] = lives.get(thread, 0) + sample.values["wall-time"]
    assert min(lives.values()) == pytest.approx(max(lives.values()), rel=0.02)
