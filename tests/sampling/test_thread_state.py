"""`thread state`, `handling exception` and <GC> say what the thread was really doing."""

import asyncio
import contextlib
import gc
import hashlib
import sysconfig
import threading
import time

import pytest
from sampling import (
    after_ticks,
    burn_seen,
    burn_ticks,
    cpu,
    idle,
    inside,
    label_values,
    names,
    of_thread,
    running,
    share,
    spin,
    wait_ticks,
    wait_until_idle,
)
from support import TIMEOUT, WITH_HELPERS, burn, run_code, until

from ddprof_native import Profile, record

pytestmark = pytest.mark.interpreter

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
needs_gil = pytest.mark.skipif(FREE_THREADED, reason="there is no GIL to wait for")


def state_share(profile, state, sample_type="wall-time"):
    return share(profile, lambda sample: sample.labels["thread state"] == state, sample_type)


def test_a_thread_that_runs_python_is_running(ddprof):
    burn_seen(ddprof, 0.2)

    assert state_share(inside(ddprof.stop(), burn_seen), "running") > 0.95


def test_a_thread_that_computes_without_the_gil_is_native(ddprof):
    def digest():
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 100_000)

    for _ in until(after_ticks(ddprof, 100)):
        digest()

    work = inside(ddprof.stop(), digest)
    assert state_share(work, "native") > 0.9
    assert state_share(work, "native", "cpu-time") > 0.9


@pytest.mark.parametrize("beside", ["idle", "spin"])
def test_a_thread_that_waits_is_blocked_whoever_has_the_gil(beside, tmp_path):
    """Threads that start or wake do wait for a core and the GIL, so these sleep until the exit."""
    source = f"""
        import select, threading
        from sampling import are_asleep, idle, running, spin, wait_ticks
        from support import TIMEOUT, wait_until
        from ddprof_native import record

        def in_event(): threading.Event().wait()
        def in_sleep(): time.sleep(TIMEOUT)
        def in_select(): select.select([], [], [])

        threads = [threading.Thread(target=f, daemon=True) for f in (in_event, in_sleep, in_select)]
        for thread in threads:
            thread.start()
        wait_until(lambda: are_asleep(threads))
        with running({beside}), record() as recording:
            wait_ticks(recording, 100)
        recording.profile.save("{tmp_path}/p")
    """
    run_code(source, env=WITH_HELPERS)

    profile = Profile.load(tmp_path / "p")
    for function in "in_event", "in_sleep", "in_select":
        assert state_share(profile.filter(function=function), "blocked") > 0.8


@needs_gil
def test_a_thread_that_is_kept_from_the_gil_waits_for_it_and_uses_no_cpu():
    def hog():
        sum(range(15_000_000))  # one instruction, so the GIL is not offered

    with running(spin) as [waiter], record() as recording:
        for _ in until(after_ticks(recording, 100)):
            hog()

    # The waiter may run while the recording starts and stops, so only the ticks in hog() count.
    hogging = inside(recording.profile, hog)
    waiting = of_thread(recording.profile, waiter).filter(labels={"thread state": "gil-wait"})
    assert waiting.total("wall-samples") > 0.7 * hogging.total("wall-samples")
    assert cpu(waiting) == 0
    assert state_share(hogging, "running", "wall-samples") > 0.7


@needs_gil
def test_each_of_many_waiters_is_told_from_those_of_another_condition_variable(tmp_path):
    """With musl, both kinds sleep on a word of their own stacks."""
    source = f"""
        import ctypes, threading
        from sampling import after_ticks, are_asleep, running
        from support import until, wait_until
        from ddprof_native import record

        libc = ctypes.CDLL(None)
        condition, mutex = (ctypes.c_uint64 * 8)(), (ctypes.c_uint64 * 8)()
        def in_condition():
            libc.pthread_mutex_lock(mutex)
            while True:
                libc.pthread_cond_wait(condition, mutex)
        def wants_gil(done):
            while not go.locked():
                time.sleep(0.01)
            while go.locked():
                pass

        threads = [threading.Thread(target=in_condition, daemon=True) for _ in range(4)]
        for thread in threads:
            thread.start()
        wait_until(lambda: are_asleep(threads))
        go = threading.Lock()
        with running(*[wants_gil] * 6), go:
            time.sleep(0.1)
            with record() as recording:
                for _ in until(after_ticks(recording, 200)):
                    sum(range(5_000_000))  # one instruction, so the GIL is not offered
        recording.profile.save("{tmp_path}/p")
    """
    run_code(source, env=WITH_HELPERS)

    profile = Profile.load(tmp_path / "p")
    assert state_share(profile.filter(function="wants_gil"), "gil-wait", "wall-samples") > 0.6
    assert state_share(profile.filter(function="in_condition"), "gil-wait") == 0


def test_cpu_that_no_tick_saw_is_unattributed_and_not_charged_to_the_sleep_after_it():
    def work_then_rest(done):
        burn(0.01)
        worked.set()
        idle(done)

    worked = threading.Event()
    with record(rate=1) as recording, running(work_then_rest) as [thread]:
        worked.wait(TIMEOUT)
        wait_until_idle([thread])
        own = of_thread(recording.stop(), thread)

    assert cpu(inside(own, idle)) == 0
    assert label_values(own.filter(function="<unattributed>"), "thread state") == {"unknown"}


@pytest.mark.skipif(not FREE_THREADED, reason="needs a free-threaded interpreter")
def test_a_free_threaded_interpreter_stays_so_and_runs_threads_at_once():
    result = run_code("""
        import sys, threading, ddprof_native

        with ddprof_native.record() as recording:
            threads = [threading.Thread(target=burn, args=(0.1,)) for _ in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        work = recording.profile.filter(function="burn")
        running = work.filter(labels={"thread state": "running"})
        print(sys._is_gil_enabled(), running.total("wall-time") / work.total("wall-time") > 0.9)
    """)

    assert (result.stdout, result.stderr) == ("False True\n", "")


def handling(profile, function):
    return label_values(inside(profile, function), "handling exception")


def during(recording):
    burn_ticks(recording, 10)


def afterwards(recording):
    burn_ticks(recording, 10)


def in_except(recording):
    try:
        raise ValueError
    except ValueError:
        during(recording)


def in_finally(recording):
    with contextlib.suppress(ValueError):
        try:
            raise ValueError
        finally:
            during(recording)


def in_exit(recording):
    with contextlib.suppress(ValueError), contextlib.ExitStack() as stack:
        stack.callback(during, recording)
        raise ValueError


def in_except_star(recording):
    try:
        raise ExceptionGroup("group", [ValueError()])
    except* ValueError:
        during(recording)


def in_a_generator(recording):
    def generator():
        try:
            raise ValueError
        except ValueError:
            yield during(recording)

    suspended = generator()
    next(suspended)
    afterwards(recording)


def around_generators(recording):
    def generator(depth):
        yield from generator(depth - 1) if depth else [during(recording)]

    try:
        raise ValueError
    except ValueError:
        list(generator(5))


@pytest.mark.parametrize(
    "handler", [in_except, in_finally, in_exit, in_except_star, in_a_generator, around_generators]
)
def test_handling_exception_lasts_as_long_as_the_handler(ddprof, handler):
    with running(idle) as threads:
        wait_until_idle(threads)
        handler(ddprof)
        try:
            pass
        finally:
            afterwards(ddprof)

    profile = ddprof.stop()
    assert handling(profile, during) == {"true"}
    assert handling(profile, afterwards) == {None}
    assert handling(profile, idle) == {None}


def test_a_suspended_task_handles_its_own_exception_and_no_other_tasks(ddprof):
    async def cleanup():
        await asyncio.Event().wait()

    async def failed():
        try:
            raise ValueError
        except ValueError:
            await cleanup()

    async def healthy():
        await asyncio.Event().wait()

    async def main():
        tasks = [asyncio.create_task(failed()), asyncio.create_task(healthy())]
        await asyncio.sleep(0)
        in_except(ddprof)
        afterwards(ddprof)
        return ddprof.stop(), tasks

    profile, _ = asyncio.run(main())

    assert handling(profile, cleanup) == {"true"}
    assert handling(profile, healthy) == {None}
    assert handling(profile, during) == {"true"}
    assert handling(profile, afterwards) == {None}


def collects(sample):
    return names(sample)[-1] == "<GC>"


@pytest.fixture
def only_our_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("only_our_collections")
def test_gc_is_the_leaf_of_the_thread_that_collects(ddprof):
    def collect():
        end = time.thread_time() + 0.15
        while time.thread_time() < end:
            gc.collect()

    with running(spin, idle):
        collect()
        afterwards(ddprof)

    profile = ddprof.stop()
    assert share(inside(profile, collect), collects, "cpu-time") > 0.9
    for bystander in (spin, idle, afterwards):
        assert share(inside(profile, bystander), collects) == 0


@pytest.mark.usefixtures("only_our_collections")
def test_gc_stays_with_its_thread_while_a_finalizer_lets_go_of_the_gil(ddprof):
    class Garbage:
        def __del__(self):
            wait_ticks(ddprof, 60)

    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    with running(spin):
        gc.collect()

    profile = ddprof.stop()
    assert share(inside(profile, Garbage.__del__), collects) == 1
    assert share(inside(profile, spin), collects) == 0


def test_a_collection_that_an_allocation_starts_is_marked_too(ddprof):
    class Garbage:
        def __del__(self):
            if not finalized:
                finalized.append(True)
                during(ddprof)

    finalized = []
    for _ in until(lambda: finalized):
        garbage = Garbage()
        garbage.cycle = garbage

    assert share(inside(ddprof.stop(), during), collects) == 1


@pytest.mark.usefixtures("only_our_collections")
def test_the_work_between_quick_collections_is_not_marked(ddprof):
    def between(end):
        while time.thread_time() < end:
            sum(range(300))

    done = after_ticks(ddprof, 400)
    while not done():
        # As long as the collection, because a free-threaded one always covers the whole heap.
        before = time.thread_time()
        gc.collect(0)
        between(2 * time.thread_time() - before + 30e-6)

    assert share(inside(ddprof.stop(), between), collects, "wall-samples") < 0.02
