"""A task's stack ends in <executor queue> for as long as it awaits a job that has not started."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import uvloop
from sampling import names, running, share, wait_ticks, wall
from support import TIMEOUT, until

from ddprof_native import record

pytestmark = pytest.mark.interpreter

QUEUE = "<executor queue>"


def is_queued(sample):
    return names(sample)[-1] == QUEUE


def phases(request, run=asyncio.run, occupy=None):
    """The awaiting samples of `request(offload)`, while its job is queued and once it has started.

    The job starts while the loop sleeps, so that nothing but the pool can tell of the change.
    """
    occupied, vacate, started, finish = (threading.Event() for _ in range(4))
    profiles = []

    def blocker():
        occupied.set()
        vacate.wait(TIMEOUT)

    def job():
        started.set()
        finish.wait(TIMEOUT)

    def record_both_phases():
        with record() as queued:
            wait_ticks(queued, 10)
        vacate.set()
        assert started.wait(TIMEOUT)
        with record() as working:
            wait_ticks(working, 10)
        profiles.extend((queued.profile, working.profile))

    async def main(pool):
        first = asyncio.ensure_future(occupy(blocker) if occupy else offload(pool, blocker))
        for _ in until(occupied.is_set):
            await asyncio.sleep(0.001)
        task = asyncio.create_task(request(pool, job), name="request")
        for _ in range(10):  # its children get as far as they can
            await asyncio.sleep(0)
        try:
            await asyncio.to_thread(record_both_phases)
        finally:
            vacate.set()
            finish.set()
            task.cancel()
        await asyncio.wait([first, task])

    with record(), ThreadPoolExecutor(1) as pool:
        run(main(pool))
    return [p.filter(function=request.__qualname__, awaiting=True) for p in profiles]


def offload(pool, job):
    return asyncio.get_running_loop().run_in_executor(pool, job)


async def directly(pool, job):
    await offload(pool, job)


async def through_wrap_future(pool, job):
    await asyncio.wrap_future(pool.submit(job))


async def through_gather(pool, job):
    await asyncio.gather(offload(pool, job), asyncio.Future())


async def through_wait(pool, job):
    await asyncio.wait([offload(pool, job)])


async def through_wait_for(pool, job):
    await asyncio.wait_for(offload(pool, job), TIMEOUT)


async def through_shield(pool, job):
    await asyncio.shield(offload(pool, job))


async def through_all_of_them(pool, job):
    await asyncio.wait_for(asyncio.gather(asyncio.shield(offload(pool, job))), TIMEOUT)


async def through_a_child_task(pool, job):
    await asyncio.gather(directly(pool, job))


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(
    "waiter",
    [
        directly,
        through_wrap_future,
        through_gather,
        through_wait,
        through_wait_for,
        through_shield,
        through_all_of_them,
        through_a_child_task,
    ],
)
def test_a_task_is_in_the_queue_until_its_job_starts(waiter, run):
    queued, working = phases(waiter, run)

    assert share(queued, is_queued) == 1
    assert share(working, is_queued) == 0


def test_a_task_that_submitted_a_job_and_awaits_something_else_is_not_in_the_queue():
    async def request(pool, job):
        future = offload(pool, job)
        await asyncio.Event().wait()
        await future

    assert [share(phase, is_queued) for phase in phases(request)] == [0, 0]


def test_a_coroutine_sent_to_another_loop_is_no_job():
    """Its concurrent future is pending throughout, just as that of a queued job is."""
    other = asyncio.new_event_loop()

    async def request(pool, job):
        pool.submit(job)
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(TIMEOUT), other))

    async def stay(done):
        while not done.is_set() or len(asyncio.all_tasks()) > 1:
            await asyncio.sleep(0.01)

    with running(lambda done: other.run_until_complete(stay(done))):
        both = phases(request)
    other.close()

    assert [share(phase, is_queued) for phase in both] == [0, 0]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_anyios_queue_is_its_limiter(run):
    async def occupy(blocker):
        anyio.to_thread.current_default_thread_limiter().total_tokens = 1
        await anyio.to_thread.run_sync(blocker)

    async def request(pool, job):
        await anyio.to_thread.run_sync(job)

    queued, working = phases(request, run, occupy)

    assert share(queued, is_queued) == 1
    assert share(working, is_queued) == 0


def test_a_limiter_of_the_applications_own_is_no_queue():
    async def request(pool, job):
        pool.submit(job)
        limiter = anyio.CapacityLimiter(1)
        await limiter.acquire_on_behalf_of("another")
        async with limiter:
            pass

    assert [share(phase, is_queued) for phase in phases(request)] == [0, 0]


def test_the_time_in_the_queue_ends_when_the_job_starts_though_the_loop_sleeps_on(ddprof):
    moments = []

    def job():
        moments.append(time.monotonic_ns())
        wait_ticks(ddprof, 150)

    async def request(pool):
        pool.submit(wait_ticks, ddprof, 150)
        moments.append(time.monotonic_ns())
        await offload(pool, job)

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(request(pool))

    submitted, started = moments
    queued = ddprof.stop().filter(function=QUEUE)
    assert wall(queued) == pytest.approx(started - submitted, rel=0.25)
