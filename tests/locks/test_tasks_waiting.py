"""Which lock a task or a greenlet waits for, and who holds it."""

import asyncio
import contextlib
import threading

import pytest
from children import observe
from locking import HOLD, UNKNOWN, WAIT, functions, lock_names, standing
from sampling import of_task, sleep_ticks, wall

import ddprof_native
from ddprof_native import record

pytestmark = pytest.mark.interpreter


def profile_of(*coroutines, ticks=20):
    """Each runs, as a task of its own name, until it is suspended."""

    async def main():
        tasks = [asyncio.create_task(each, name=each.__name__) for each in coroutines]
        for _ in range(3):
            await asyncio.sleep(0)
        with record() as recording:
            await sleep_ticks(recording, ticks)
        for task in tasks:
            task.cancel()
        return recording.profile

    return asyncio.run(main())


async def hold(lock):
    async with lock:
        await asyncio.Future()


async def enter(lock):
    async with lock:
        pass


async def acquire(lock):
    await lock.acquire()


async def enter_with_timeout(lock):
    async with asyncio.timeout(600), lock:
        pass


@pytest.mark.parametrize("way", [enter, acquire, enter_with_timeout])
@pytest.mark.parametrize(
    "kind", [asyncio.Lock, asyncio.Semaphore, asyncio.BoundedSemaphore, asyncio.Condition]
)
def test_the_waiter_and_the_holder_have_the_whole_wait(kind, way):
    lock = kind()
    profile = profile_of(hold(lock), way(lock))
    assert lock_names(profile, WAIT) == lock_names(profile, HOLD) == {"lock"}
    assert profile.total(WAIT) == wall(of_task(profile, way.__name__))
    assert of_task(profile, "hold").total(HOLD) == profile.total(HOLD) > 0.5 * profile.total(WAIT)


def test_a_bare_acquire_leaves_the_holder_unknown():
    lock = asyncio.Lock()

    async def take():
        await lock.acquire()
        await asyncio.Future()

    assert functions(profile_of(take(), enter(lock)), HOLD) == {UNKNOWN}


def test_a_holder_has_its_own_labels_inside_a_context_manager_of_its_own():
    lock = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def connection():
        async with lock:
            yield

    async def query():
        with ddprof_native.labels(tenant="a"):
            async with connection():
                await asyncio.Future()

    with record():  # labels are kept only while something records
        profile = profile_of(query(), enter(lock))
    assert "query" in functions(profile, HOLD)
    assert profile.filter(labels={"tenant": "a"}).total(HOLD) == profile.total(HOLD)


def test_a_holder_is_found_among_many_tasks_that_hold_other_locks():
    lock = asyncio.Lock()

    async def bystander():
        await hold(asyncio.Lock())

    crowd = [bystander() for _ in range(1000)]
    profile = profile_of(*crowd[:500], hold(lock), *crowd[500:], enter(lock), ticks=100)
    assert of_task(profile, "hold").total(HOLD) > 0.5 * profile.total(HOLD)
    assert of_task(profile, "bystander").total(HOLD) == 0


def test_a_suspended_task_can_hold_up_a_thread():
    lock = threading.Lock()

    def in_thread():
        with lock:
            pass

    async def main():
        with contextlib.ExitStack() as threads, lock:
            threads.enter_context(standing(in_thread, release=int))
            with record() as recording:
                await sleep_ticks(recording, 20)
        return recording.profile

    profile = asyncio.run(main())
    assert "in_thread" in functions(profile, WAIT)
    assert {"main", "sleep"} <= functions(profile, HOLD)


def test_waiting_for_work_is_not_contention():
    condition, full = asyncio.Condition(), asyncio.Queue(1)
    full.put_nowait(0)

    async def notified():
        async with condition:
            await condition.wait()

    async def at_barrier():
        await asyncio.Barrier(2).wait()

    waits = [asyncio.Event().wait(), asyncio.Queue().get(), full.put(1), notified(), at_barrier()]
    profile = profile_of(*waits)
    assert all(wall(of_task(profile, each.__name__)) > 0 for each in waits)
    assert profile.total(WAIT) == profile.total(HOLD) == 0


IDLE_POOLS = """
    import asyncio, multiprocessing.pool, anyio, gevent.threadpool, trio
    from asgiref.sync import sync_to_async
    from sampling import wait_ticks

    async def main():
        await anyio.to_thread.run_sync(int)
        await asyncio.to_thread(int)
        await sync_to_async(int)()
        with Timed() as timed:
            wait_ticks(timed.recording)
        facts["threads"] = len(sys._current_frames())
        return timed

    pool = gevent.threadpool.ThreadPool(1)
    pool.apply(int)
    trio.run(trio.to_thread.run_sync, int)
    with multiprocessing.pool.ThreadPool(2) as threads:
        threads.apply(int)
        timed = asyncio.run(main())
"""


def test_the_idle_pools_of_other_libraries_show_no_contention(tmp_path):
    seen = observe(tmp_path, IDLE_POOLS)
    assert seen.facts["threads"] >= 11
    assert functions(seen.profile, WAIT) == functions(seen.profile, HOLD) == set()


PATCHED = """
    import gevent, threading
    lock = threading.{kind}()

    def hold():
        with lock:
            gevent.sleep(600)

    def enter():
        with lock:
            pass

    def idle():
        threading.Event().wait()

    greenlets = [gevent.spawn(each) for each in (hold, enter, idle)]
    gevent.sleep(0.01)
    with Timed() as timed:
        for _ in until(after_ticks(timed.recording, 30)):
            gevent.sleep(0.002)
    gevent.killall(greenlets)
"""


@pytest.mark.parametrize("kind", ["Lock", "RLock", "Semaphore"])
def test_greenlets_under_gevents_patches(kind, tmp_path):
    first = "from gevent import monkey; monkey.patch_all()"
    profile = observe(tmp_path, PATCHED.format(kind=kind), first).profile
    assert lock_names(profile) == {"lock"}
    assert profile.total(WAIT) == wall(profile.filter(function="enter"))
    assert profile.filter(function="hold").total(HOLD) == profile.total(HOLD) > 0
