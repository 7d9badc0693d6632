"""A request's task has `loop wait` while it could run if its loop were free, and only then."""

import asyncio
import contextlib
import statistics
import threading
import time

import aiosqlite
import anyio
import pytest
import trio
import trio.testing
import uvloop
from sampling import after_ticks, label_values, sleep_ticks, wait_ticks
from support import TIMEOUT, until, wait_until

from ddprof_native import _native, record

pytestmark = pytest.mark.interpreter

TICKS = 30


@contextlib.contextmanager
def request(name):
    current = _native.Request()
    current.name(name)
    token = _native.REQUEST.set(current)
    try:
        yield current
    finally:
        current.end()
        _native.REQUEST.reset(token)


class Waits:
    """Each method waits until release(), which leaves all the rest to the loop."""

    JOBS = 3

    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.futures, self.threadsafe = [], []
        self.gate = threading.Event()
        self.jobs = threading.Semaphore(0)

    def future(self):
        self.futures.append(self.loop.create_future())
        return self.futures[-1]

    def future_of_thread(self):
        self.threadsafe.append(self.loop.create_future())
        return self.threadsafe[-1]

    def job(self):
        self.jobs.release()
        return self.gate.wait(TIMEOUT)

    async def on_future(self):
        await self.future()

    async def on_gather(self):
        await asyncio.gather(self.future(), self.future())

    async def on_gather_from_threads(self):
        await asyncio.gather(self.future_of_thread(), self.future_of_thread())

    async def on_shield(self):
        await asyncio.shield(self.future())

    async def on_wait_for(self):
        await asyncio.wait_for(self.future(), TIMEOUT)

    async def on_method_from_thread(self):
        await self.future_of_thread()

    async def on_executor(self):
        await self.loop.run_in_executor(None, self.job)

    async def on_anyio_worker(self):
        await anyio.to_thread.run_sync(self.job)

    async def on_aiosqlite(self):
        async with aiosqlite.connect(":memory:") as database:
            await database.create_function("job", 0, self.job)
            await database.execute("select job()")

    def release(self):
        """Returns once each job's thread has handed its result to the loop."""
        for future in self.futures:
            future.set_result(None)
        for future in self.threadsafe:
            self.loop.call_soon_threadsafe(future.set_result, None)
        call_soon_threadsafe = self.loop.call_soon_threadsafe

        def hand_over(*arguments, **keywords):
            call_soon_threadsafe(*arguments, **keywords)
            self.jobs.release()

        self.loop.call_soon_threadsafe = hand_over
        self.gate.set()
        assert all(self.jobs.acquire(timeout=TIMEOUT) for _ in range(self.JOBS))
        del self.loop.call_soon_threadsafe


KINDS = [name for name in vars(Waits) if name.startswith("on_")]


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"], scope="module")
def run(request):
    return request.param


def waits_of(profile, endpoint):
    return profile.filter(labels={"trace endpoint": endpoint}, awaiting=True)


def loop_wait(profile):
    return profile.filter(labels={"loop wait": "true"})


def ticks(profile):
    return profile.total("wall-samples")


def late_ticks(profile, endpoint):
    return ticks(loop_wait(waits_of(profile, endpoint)))


async def serve(name, wait, *arguments):
    with request(name):
        await wait(*arguments)


@pytest.fixture(scope="module")
def held_twice(run):
    """Two recordings while the loop is held: before the waits are released, and around that."""

    async def main():
        waits = Waits()
        tasks = [asyncio.create_task(serve(kind, getattr(waits, kind))) for kind in KINDS]
        tasks.append(asyncio.create_task(waits.on_future(), name="outside"))
        endless = [
            asyncio.create_task(serve("event", asyncio.Event().wait)),
            asyncio.create_task(serve("long sleep", asyncio.sleep, 3600)),
            asyncio.create_task(serve("half", asyncio.gather, waits.future(), asyncio.Future())),
        ]
        for _ in range(Waits.JOBS):
            for _ in until(lambda: waits.jobs.acquire(blocking=False)):
                await asyncio.sleep(0.001)
        with record() as before:
            wait_ticks(before, TICKS)
        with record() as around:
            wait_ticks(around, TICKS)
            waits.release()
            wait_ticks(around, TICKS)
        await asyncio.gather(*tasks)
        for task in endless:
            task.cancel()
        return before.profile, around.profile

    return run(main())


@pytest.mark.parametrize("kind", KINDS)
def test_a_wait_that_ends_while_the_loop_is_held_becomes_a_wait_for_the_loop(held_twice, kind):
    before, around = held_twice

    assert label_values(waits_of(before, kind), "loop wait") == {None}
    assert TICKS // 2 <= late_ticks(around, kind) <= ticks(waits_of(around, kind)) - TICKS // 2
    assert len(label_values(waits_of(around, kind), "request id") - {None}) == 1


@pytest.mark.parametrize("kind", ["event", "long sleep", "half"])
def test_a_wait_that_goes_on_is_no_wait_for_the_loop(held_twice, kind):
    assert label_values(waits_of(held_twice[1], kind), "loop wait") == {None}


def test_a_task_outside_a_request_has_no_such_label(held_twice):
    outside = held_twice[1].filter(labels={"task name": "outside"})

    assert label_values(outside, "loop wait") == {None}


def test_a_sleep_waits_for_the_loop_from_its_deadline(run):
    async def main(recording):
        for _ in range(10):  # until the first hold has ended before the deadline
            start = time.monotonic()
            with request(name := f"sleep of {len(tried)}"):
                length = 0.1 * 2 ** len(tried)
                sleeper = asyncio.create_task(asyncio.sleep(length))
                tried.append(name)
                await asyncio.sleep(0)
                due = time.monotonic() + length
                wait_ticks(recording, TICKS)
                was_early = time.monotonic() < start + length
                wait_until(lambda due=due: time.monotonic() > due + 0.002)
                wait_ticks(recording, TICKS)
                await sleeper
            if was_early:
                return

    tried = []
    with record() as recording:
        run(main(recording))

    waits = waits_of(recording.profile, tried[-1]).filter(function="sleep")
    assert TICKS // 2 <= ticks(loop_wait(waits)) <= ticks(waits) - TICKS // 2


def test_a_task_that_is_new_or_has_yielded_waits_for_the_loop(run):
    async def yields():
        await asyncio.sleep(0)

    async def is_new():
        pass

    async def main(recording):
        with request("GET /"):
            first = asyncio.create_task(yields())
            await asyncio.sleep(0)
            second = asyncio.create_task(is_new())
            wait_ticks(recording, TICKS)
            await asyncio.gather(first, second)

    with record() as recording:
        run(main(recording))

    for function in yields, is_new:
        waits = waits_of(recording.profile, "GET /").filter(function=function.__qualname__)
        assert label_values(waits, "loop wait") == {"true"}
        assert ticks(waits) >= TICKS // 2


async def awaits_it(child):
    await asyncio.create_task(child)


async def gathers_it(child):
    await asyncio.gather(child)


async def groups_it(child):
    async with asyncio.TaskGroup() as group:
        group.create_task(child)


@pytest.mark.parametrize("parent", [awaits_it, gathers_it, groups_it])
def test_a_parent_whose_children_have_ended_waits_for_the_loop(run, parent):
    async def child(recording):
        await sleep_ticks(recording)
        asyncio.get_running_loop().call_soon(wait_ticks, recording, TICKS)

    with record() as recording:
        run(serve("GET /", parent, child(recording)))

    own = loop_wait(waits_of(recording.profile, "GET /")).filter(function=parent.__name__)
    assert ticks(own) - ticks(own.filter(function=child.__qualname__)) >= TICKS // 2


def test_idle_tasks_are_found_to_be_ready_too(run):
    async def main():
        event = asyncio.Event()
        tasks = [asyncio.create_task(serve("GET /", event.wait)) for _ in range(100)]
        await asyncio.sleep(0)
        with record() as recording:  # tasks that are older than the sampler are idle at once
            wait_ticks(recording, TICKS)
            event.set()
            wait_ticks(recording, 4 * TICKS)
        await asyncio.gather(*tasks)
        return recording.profile

    profile = run(main())

    assert 100 * TICKS <= late_ticks(profile, "GET /") < ticks(waits_of(profile, "GET /"))


def test_a_task_of_trio_s_that_has_been_woken_waits_for_the_loop():
    async def main():
        woken, asleep = trio.Event(), trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, "woken", woken.wait)
            nursery.start_soon(serve, "asleep", asleep.wait)
            await trio.testing.wait_all_tasks_blocked()
            with record() as recording:
                wait_ticks(recording, TICKS)
                woken.set()
                wait_ticks(recording, TICKS)
            asleep.set()
        return recording.profile

    profile = trio.run(main)

    assert (
        TICKS // 2 <= late_ticks(profile, "woken") <= ticks(waits_of(profile, "woken")) - TICKS // 2
    )
    assert label_values(waits_of(profile, "asleep"), "loop wait") == {None}


def test_the_share_of_waits_for_a_saturated_loop_is_how_late_they_resumed(run):
    """Ticks follow the mean if the machine holds up the loop, and the median if the sampler too."""

    async def client(done):
        while not done():
            start = time.monotonic()
            await asyncio.sleep(0.01)
            lengths.append(time.monotonic() - start)
            time.sleep(0.002)

    async def main(recording):
        done = after_ticks(recording, 400)
        await asyncio.gather(*(serve("GET /", client, done) for _ in range(12)))

    lengths = []
    with record() as recording:
        run(main(recording))

    found = late_ticks(recording.profile, "GET /") / ticks(waits_of(recording.profile, "GET /"))
    truths = [1 - 0.01 / usual(lengths) for usual in (statistics.median, statistics.mean)]
    assert min(truths) - 0.2 < found < max(truths) + 0.2
