"""Every thread is found and named, and its time adds up to what its own clocks say."""

import _thread
import contextlib
import os
import queue
import threading
import time

import pytest
from sampling import (
    Timed,
    burn_seen,
    burn_ticks,
    clock_of,
    cpu,
    idle,
    inside,
    label_values,
    of_thread,
    running,
    share,
    spin,
    stats,
    wait_ticks,
    wait_until_idle,
    wall,
)
from support import TIMEOUT, burn, run_code

from ddprof_native import Profile, Profiler, record

pytestmark = pytest.mark.interpreter


def in_bursts():
    for _ in range(60):
        burn(0.003)
        time.sleep(0.001)


def steadily():
    burn(0.2)


class Worker:
    """Runs what it is given, and otherwise sleeps, so that its clock can be read at rest."""

    def __init__(self):
        self.jobs, self.results = queue.SimpleQueue(), queue.SimpleQueue()
        self.thread = threading.Thread(target=self.serve)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *exception):
        self.jobs.put(None)
        self.thread.join(TIMEOUT)

    def serve(self):
        while job := self.jobs.get():
            self.results.put(job())

    def run(self, job):
        self.jobs.put(job)
        return self.results.get(timeout=TIMEOUT)


@pytest.mark.parametrize("rate", [100, 1000])
@pytest.mark.parametrize("work", [steadily, in_bursts])
def test_an_older_thread_is_charged_only_what_it_uses_while_recorded(work, rate):
    with Worker() as worker:
        worker.run(burn)
        before = clock_of(worker.thread)
        with Timed(rate=rate) as timed:
            worker.run(work)
        used = clock_of(worker.thread) - before

    own = of_thread(timed.profile, worker.thread)
    assert cpu(own) == pytest.approx(used, rel=0.02)
    timed.check_lasts_throughout(own)
    assert label_values(own, "thread id") == {worker.thread.ident}


def cpu_of_other_threads(recording):
    """Neither this one nor the sampler."""
    return time.process_time_ns() - time.thread_time_ns() - stats(recording)["sampler_cpu_ns"]


@pytest.mark.parametrize("work", [steadily, in_bursts])
def test_a_younger_thread_is_charged_from_its_start_to_its_end(ddprof, work):
    """No tick sees the exact ends of a life, so they are pinned between two ticks each."""
    wait_ticks(ddprof)
    before = time.monotonic_ns()
    wait_ticks(ddprof, 2)
    with Worker() as worker:
        wait_ticks(ddprof, 2)
        born = time.monotonic_ns()
        worker.run(work)
        dying = time.monotonic_ns()
        wait_ticks(ddprof, 2)
        used, others = clock_of(worker.thread), cpu_of_other_threads(ddprof)
    wait_ticks(ddprof, 2)
    to_end = cpu_of_other_threads(ddprof) - others  # ending a thread takes CPU too
    after = time.monotonic_ns()
    wait_ticks(ddprof)

    own = of_thread(ddprof.stop(), worker.thread)
    assert 0.98 * used <= cpu(own) <= 1.02 * used + max(to_end, 0)
    assert 0.98 * (dying - born) <= wall(own) <= 1.02 * (after - before)


def test_flushes_neither_lose_time_nor_count_it_twice(tmp_path):
    profiler = Profiler(output_prefix=tmp_path / "p")
    with Worker() as worker, running(idle) as [sleeper]:
        cpu_before, before = clock_of(worker.thread), time.monotonic_ns()
        with profiler:
            started = time.monotonic_ns()
            for _ in range(6):
                worker.jobs.put(burn)
                time.sleep(0.02)
                profiler.flush()
                worker.results.get()
            least = time.monotonic_ns() - started
        used, most = clock_of(worker.thread) - cpu_before, time.monotonic_ns() - before

    files = list(tmp_path.glob("p.*.pprof"))
    assert len(files) == 7
    profile = Profile.load(*files)
    assert cpu(of_thread(profile, worker.thread)) == pytest.approx(used, rel=0.02)
    for thread in (worker.thread, sleeper):
        assert 0.98 * least <= wall(of_thread(profile, thread)) <= 1.02 * most
    for file in files:
        assert inside(of_thread(Profile.load(file), sleeper), idle).samples


def check_cpu_is_the_processes_less_ours(workload):
    before = time.process_time_ns()
    with record() as recording:
        started = time.process_time_ns()
        workload(recording)
        least = time.process_time_ns() - started
    most = time.process_time_ns() - before

    ours = stats(recording)["sampler_cpu_ns"]
    assert 0.98 * (least - ours) <= cpu(recording.profile) <= 1.02 * (most - ours)
    assert min(min(sample.values.values()) for sample in recording.profile.samples) >= 0
    return recording.profile


def test_cpu_over_all_samples_is_the_processes_less_ours():
    def workload(recording):
        def bursts(done):
            in_bursts()
            wait_ticks(recording, 2)  # what a thread uses after its last tick has no thread id

        with running(spin, idle, bursts):
            burn_seen(recording, 0.1)

    profile = check_cpu_is_the_processes_less_ours(workload)

    assert share(profile, lambda s: "thread id" in s.labels, "cpu-time") > 0.95


@pytest.mark.slow
def test_thousands_of_brief_threads_keep_the_total_and_their_own_names():
    names_by_id = {}

    def brief(done):
        thread = threading.current_thread()
        names_by_id.setdefault(thread.native_id, set()).add(thread.name)
        burn(0.0001)
        time.sleep(0.001)

    def workload(recording):
        for _ in range(250):
            with running(*[brief] * 8):
                pass

    briefs = inside(check_cpu_is_the_processes_less_ours(workload), brief)

    assert len(label_values(briefs, "thread name")) > 200
    for sample in briefs.samples:
        if "thread id" in sample.labels:
            assert sample.labels["thread name"] in names_by_id[sample.labels["thread native id"]]
        else:  # it ended before its name could be read, and only its CPU is kept
            assert (sample.labels.get("thread name"), sample.values["wall-time"]) == (None, 0)


def test_a_thread_that_is_first_seen_between_greenlets_is_not_taken_for_ended():
    greenlet = pytest.importorskip("greenlet").greenlet
    stop_switching = threading.Event()

    def switch(done):
        while not stop_switching.is_set():
            greenlet(sum).switch(range(50))  # it has no frame, and so looks like a thread's end
        done.wait()

    for _ in range(20):
        stop_switching.clear()
        with running(switch) as [thread], record(rate=1000) as recording:
            try:
                wait_ticks(recording, 2)
            finally:
                stop_switching.set()
            wait_until_idle([thread])
        assert of_thread(recording.profile, thread).samples


def test_a_thread_that_python_does_not_know_is_other_threads():
    result = run_code("""
        import ctypes, ddprof_native

        libc = ctypes.CDLL(None)
        lock, thread = ctypes.c_int(), ctypes.c_ulong()
        libc.pthread_spin_init(ctypes.byref(lock), 0)
        libc.pthread_spin_lock(ctypes.byref(lock))
        with ddprof_native.record() as recording:
            spin = libc.pthread_spin_lock
            libc.pthread_create(ctypes.byref(thread), None, spin, ctypes.byref(lock))
            while time.clock_gettime(time.pthread_getcpuclockid(thread.value)) < 0.2:
                time.sleep(0.005)
            used = time.clock_gettime_ns(time.pthread_getcpuclockid(thread.value))
            libc.pthread_spin_unlock(ctypes.byref(lock))
            libc.pthread_join(thread, None)
        print(recording.profile.filter(function="<other threads>").total("cpu-time") / used)
    """)

    assert float(result.stdout) == pytest.approx(1, abs=0.05)


@pytest.fixture
def idle_threads():
    with running(*[idle] * 300) as threads:
        wait_until_idle(threads)
        yield threads


def wait_until_polled_rarely(recording):
    """The sampler polls a thread less often once it has been still for a tenth of a second."""
    time.sleep(0.12)
    wait_ticks(recording, 3)


def test_a_thread_that_wakes_among_300_idle_ones_is_seen_at_once(idle_threads):
    def woken():
        start = time.monotonic_ns()
        used.append(burn_seen(timed.recording, 0.06))
        return time.monotonic_ns() - start

    used = []
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker()) for _ in range(4)]
        with Timed() as timed:
            wait_until_polled_rarely(timed.recording)
            awake = sum(worker.run(woken) for worker in workers)

    seen = inside(timed.profile, woken)
    assert cpu(seen) == pytest.approx(sum(used), rel=0.1)
    assert wall(seen) == pytest.approx(awake, rel=0.1)
    timed.check_lasts_throughout(inside(timed.profile, idle), copies=len(idle_threads))


def test_a_thread_that_only_moves_from_one_wait_to_another_is_followed(idle_threads):
    def second_wait():
        arrived.set()
        release.wait(TIMEOUT)

    arrived, release = threading.Event(), threading.Event()
    with Worker() as worker:
        with record() as recording:
            wait_until_polled_rarely(recording)
            worker.jobs.put(second_wait)
            arrived.wait(TIMEOUT)
            moved = time.monotonic_ns()
            wait_ticks(recording, 200)
            since = time.monotonic_ns() - moved
        release.set()

    assert wall(inside(recording.profile, second_wait)) > 0.85 * since


def test_an_idle_thread_is_one_sample_however_many_ticks_pass():
    with running(*[idle] * 20) as threads:
        wait_until_idle(threads)
        with record() as recording:
            wait_ticks(recording, 200)

    samples = inside(recording.profile, idle).samples
    assert len(samples) == len(threads)
    assert {s.values["wall-samples"] for s in samples} == {stats(recording)["ticks"]}
    assert {s.values["cpu-samples"] for s in samples} == {0}


class Slotted(threading.Thread):
    __slots__ = ("extra",)


class ManyAttributes(threading.Thread):
    """More attributes than an instance can keep inline, set before the name is."""

    def __init__(self, **keywords):
        for number in range(300):
            setattr(self, f"attribute_{number}", number)
        super().__init__(**keywords)


class WithDictionary(threading.Thread):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        vars(self)[1] = "a key that is no string"


class Mixed(dict, threading.Thread):
    __hash__ = threading.Thread.__hash__

    def __init__(self, **keywords):
        threading.Thread.__init__(self, **keywords)


def names_of_a_thread(recording, kind, name):
    thread = kind(target=wait_ticks, args=(recording, 3), name=name)
    thread.start()
    thread.join()
    return label_values(of_thread(recording.stop(), thread), "thread name")


@pytest.mark.parametrize("kind", [threading.Thread, Slotted, ManyAttributes, WithDictionary, Mixed])
def test_a_short_lived_thread_has_its_name_on_every_sample(ddprof, kind):
    assert names_of_a_thread(ddprof, kind, "courier") == {"courier"}


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Bäcker", "Bäcker"),
        ("工人", "工人"),
        ("🧵 1", "🧵 1"),
        ("a\udc80b", "a\ufffdb"),
        ("x" * 256, "x" * 256),
        ("é" * 1000, "é" * 126 + "..."),
    ],
    ids=["latin-1", "two bytes", "four bytes", "surrogate", "longest", "too long"],
)
def test_any_name_becomes_valid_text(ddprof, name, shown):
    assert names_of_a_thread(ddprof, threading.Thread, name) == {shown}


def test_a_raw_thread_is_named_after_its_native_id(ddprof):
    def raw():
        burn_ticks(ddprof)
        ids.put(threading.get_native_id())

    ids = queue.SimpleQueue()
    _thread.start_new_thread(raw, ())
    native_id = ids.get(timeout=TIMEOUT)

    assert label_values(inside(ddprof.stop(), raw), "thread name") == {f"thread-{native_id}"}


def test_the_main_thread_is_named_in_a_program_without_threading(tmp_path):
    run_code(
        "import ddprof_native.auto; burn(0.1)", env={"DDPROF_NATIVE_OUTPUT_PREFIX": tmp_path / "p"}
    )

    profile = Profile.load(*tmp_path.glob("p.*"))
    assert label_values(inside(profile, burn), "thread name") == {"MainThread"}


def test_a_rename_shows_within_a_second_even_on_sleeping_threads(idle_threads):
    main = threading.main_thread()
    original = main.name
    try:
        with record(rate=100) as recording:
            wait_ticks(recording, 2)
            for thread in (main, *idle_threads):
                thread.name = f"renamed {thread.native_id}"
            time.sleep(1)
    finally:
        main.name = original

    renamed = {f"renamed {thread.native_id}" for thread in (main, *idle_threads)}
    assert renamed <= label_values(recording.profile, "thread name")
    own = recording.profile.filter(labels={"thread native id": os.getpid()})
    assert label_values(own, "thread name") == {original, f"renamed {main.native_id}"}


def test_a_thread_that_falls_asleep_just_as_it_is_found_is_seen_asleep():
    """Its clock then stands still, so a stack from a moment earlier would be kept for good."""

    def work_then_rest(done):
        burn(0.0001)
        idle(done)

    for _ in range(5):
        with record(rate=10_000) as recording, running(*[work_then_rest] * 200) as threads:
            wait_until_idle(threads)
            wait_ticks(recording, 3)
            asleep = inside(recording.stop(), idle)

        assert {t.native_id for t in threads} <= label_values(asleep, "thread native id")
