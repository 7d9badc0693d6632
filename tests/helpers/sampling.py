"""What the sampler's tests share: timed recordings, threads that stay put, and sums."""

import asyncio
import contextlib
import sys
import threading
import time
from pathlib import Path

from support import TIMEOUT, burn, until, wait_until

from ddprof_native import record

MS = 1_000_000
TICKS = 25
ON_EVERY_SAMPLE = {
    "thread id",
    "thread native id",
    "thread name",
    "thread state",
    "end_timestamp_ns",
}


def wall(profile):
    return profile.total("wall-time")


def cpu(profile):
    return profile.total("cpu-time")


def names(sample):
    return [frame.name for frame in sample.frames]


def short_names(sample):
    """Without the enclosing functions and classes."""
    return [name.rpartition(".")[2] for name in names(sample)]


def label_values(profile, key):
    """None stands for the samples that lack the label."""
    return {sample.labels.get(key) for sample in profile.samples}


def inside(profile, function):
    return profile.filter(function=function.__qualname__)


def of_thread(profile, thread):
    return profile.filter(labels={"thread native id": thread.native_id}, awaiting=False)


def of_task(profile, name):
    return profile.filter(labels={"task name": name})


def share(profile, condition, sample_type="wall-time"):
    """How much of the profile meets the condition. An empty profile fails the test."""
    total = profile.total(sample_type)
    assert total > 0, "nothing was sampled"
    return sum(s.values[sample_type] for s in profile.samples if condition(s)) / total


def stats(recording):
    return recording._recorder.stats()


def after_ticks(recording, count=TICKS):
    """A condition that comes true once the sampler has run, however long it is kept waiting."""
    goal, deadline = stats(recording)["ticks"] + count, time.monotonic() + TIMEOUT

    def done():
        assert time.monotonic() < deadline, "the sampler takes no ticks"
        return stats(recording)["ticks"] >= goal

    return done


def until_sampled(recording):
    """Drives a loop until a tick has seen it, as a late tick would charge its time to what follows.

    That takes two ticks, as the first may be under way already. If they were slow to come, the
    second may have been held up after it read the clock, so the wait is repeated.
    """
    for _ in range(10):
        start = time.monotonic_ns()
        yield from until(after_ticks(recording, 2))
        if time.monotonic_ns() - start < 30 * MS:
            return


def wait_ticks(recording, count=TICKS):
    wait_until(after_ticks(recording, count - 2))
    for _ in until_sampled(recording):
        time.sleep(0.002)


def burn_ticks(recording, count=TICKS):
    """Burns at least once: stats() releases the GIL, and every tick may pass before it returns."""
    for _ in until(after_ticks(recording, count)):
        burn(0.005)


async def sleep_ticks(recording, count=5):
    """A sleep for each tick, so that they cannot all fall in one step that is held up."""
    for _ in range(count - 1):
        for _ in until(after_ticks(recording, 1)):
            await asyncio.sleep(0.002)
    for _ in until_sampled(recording):
        await asyncio.sleep(0.002)


def burn_seen(recording, seconds):
    """Returns the CPU used, all of which a tick has charged to this function."""
    start = time.thread_time_ns()
    burn(seconds)
    for _ in until_sampled(recording):
        burn(0.0002)
    return time.thread_time_ns() - start


def longest_delay(profile, rate=1000):
    """How far any one sample's ticks fell behind the rate, in nanoseconds."""
    threads = profile.filter(awaiting=False).samples
    return max(s.values["wall-time"] - s.values["wall-samples"] * 1e9 / rate for s in threads)


def least_delayed(attempt, delay_of=longest_delay, limit=20 * MS, attempts=8):
    """For a workload that cannot wait for ticks: repeats it while the sampler is held up.

    The choice is made by the sampler's delay alone, and never by what the test will assert.
    """
    results = []
    for _ in range(attempts):
        result = attempt()
        if (delay := delay_of(result)) < limit:
            return result
        results.append((delay, result))
    return min(results, key=lambda each: each[0])[1]


def current_labels():
    """The span and the labels that a sample taken here has."""
    with record() as recording:
        burn_ticks(recording, 5)
    [found] = {
        frozenset(item for item in sample.labels.items() if item[0] not in ON_EVERY_SAMPLE)
        for sample in inside(recording.profile, burn_ticks).samples
    }
    return {key: value for key, value in found if "task" not in key and key != "loop stall"}


class Timed:
    """A recording whose length is known to lie between `least_ns` and `most_ns`."""

    def __init__(self, **settings):
        self.recording = record(**settings)

    def __enter__(self):
        self._before = time.monotonic_ns()
        self.recording.__enter__()
        self._started = time.monotonic_ns()
        return self

    def __exit__(self, *exception):
        self.least_ns = time.monotonic_ns() - self._started
        self.recording.__exit__(*exception)
        self.most_ns = time.monotonic_ns() - self._before
        self.profile = self.recording.profile

    def check_lasts_throughout(self, profile, copies=1):
        assert 0.98 * self.least_ns <= wall(profile) / copies <= 1.02 * self.most_ns


@contextlib.contextmanager
def running(*targets, name=None):
    """Runs `target(done)` on a thread each. The event is set, and they are joined, at the end."""
    done = threading.Event()
    threads = [threading.Thread(target=target, args=(done,), name=name) for target in targets]
    try:
        for thread in threads:
            thread.start()
        yield threads
    finally:
        done.set()
        for thread in threads:
            thread.join(TIMEOUT)


def idle(done):
    done.wait()


def wait_until_idle(threads):
    """A thread that has started may still be waiting for a core, or for the GIL."""

    def all_are_waiting():
        frames = sys._current_frames()
        return all(frames[t.ident].f_code is threading.Condition.wait.__code__ for t in threads)

    wait_until(lambda: all_are_waiting() and are_asleep(threads))


def spin(done):
    while not done.is_set():
        sum(range(200))


def clock_of(thread):
    return time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident))


def wants_a_core(thread):
    stat = Path(f"/proc/self/task/{thread.native_id}/stat").read_bytes()
    return stat.rpartition(b") ")[2].startswith(b"R")


def are_asleep(threads):
    before = list(map(clock_of, threads))
    time.sleep(0.006)  # longer than a GIL waiter sleeps
    return not any(map(wants_a_core, threads)) and list(map(clock_of, threads)) == before
