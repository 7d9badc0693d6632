"""Trio's tasks are sampled as asyncio's are, with nurseries for parents."""

import threading
import time

import anyio
import pytest
import trio
from sampling import (
    Timed,
    after_ticks,
    burn_ticks,
    inside,
    label_values,
    of_task,
    share,
    short_names,
    wall,
)
from support import burn, until
from trio.testing import wait_all_tasks_blocked
from trio.to_thread import run_sync

from ddprof_native import labels, record

pytestmark = pytest.mark.interpreter


def chains(profile):
    """The names of this file's frames, but for the test's own."""
    return {
        tuple(
            name
            for name, frame in zip(short_names(sample), sample.frames, strict=True)
            if (frame.file == __file__ and not name.startswith("test_")) or name == "<unreadable>"
        )
        for sample in profile.samples
    }


async def park():
    await trio.sleep_forever()


async def observe(root):
    """Records once every task is suspended, while this one keeps the loop turning."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(root, name="root")
        await wait_all_tasks_blocked()
        with Timed() as timed:
            for _ in range(4):
                burn_ticks(timed.recording, 4)
                await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    return timed


async def at_the_end_of_a_nursery():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(park, name="leaf")


async def on_a_channel_in_a_nursery():
    _, receiver = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(park, name="leaf")
        async for _ in receiver:
            pass


async def in_anyios_group():
    async with anyio.create_task_group() as group:
        group.start_soon(park, name="leaf")


@pytest.mark.parametrize(
    "host", [at_the_end_of_a_nursery, on_a_channel_in_a_nursery, in_anyios_group]
)
def test_a_child_stands_under_the_host_that_waits_for_it_and_has_all_the_time(host):
    timed = trio.run(observe, host)

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {("observe", host.__name__, "park")}
    assert label_values(leaf, "thread state") == {"awaiting"}
    timed.check_lasts_throughout(leaf)
    assert not of_task(timed.profile, "root").samples


def test_a_host_with_a_wait_of_its_own_keeps_it_and_lends_only_its_block():
    async def own_wait():
        await trio.Event().wait()

    async def host():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(park, name="leaf")
            await own_wait()

    timed = trio.run(observe, host)

    leaf, root = (of_task(timed.profile, name) for name in ("leaf", "root"))
    assert chains(leaf) == {("observe", "host", "park")}
    assert chains(root) == {("observe", "host", "own_wait")}
    timed.check_lasts_throughout(leaf)
    timed.check_lasts_throughout(root)


def test_a_tasks_waits_work_and_stalls_have_its_frames_and_labels():
    async def let_ticks_pass(count):
        for _ in until(after_ticks(recording, count)):
            await trio.sleep(0.001)

    async def waits():
        """A late tick moves the ends of the wait, so ticks surround each reading of the clock."""
        await let_ticks_pass(3)
        began = time.monotonic_ns()
        for _ in until(after_ticks(recording, 200)):
            await trio.sleep(0.01)
        least = time.monotonic_ns() - began
        await let_ticks_pass(3)
        return least

    async def yields():
        for _ in range(300):
            burn(0.001)
            await trio.lowlevel.checkpoint()

    async def blocks():
        time.sleep(0.3)

    async def request():
        with labels(endpoint="/orders"):
            began = time.monotonic_ns()
            await let_ticks_pass(3)
            least = await waits()
            await let_ticks_pass(3)
            waited.extend([least, time.monotonic_ns() - began])
            await yields()
            await blocks()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, name="request")

    waited = []
    with record(stall_threshold=0.15) as recording:
        trio.run(main)

    for phase in waits, yields, blocks:
        own = inside(recording.profile, phase)
        assert share(own, lambda s: s.labels.get("task name") == "request") > 0.99
        assert share(own, lambda s: s.labels.get("endpoint") == "/orders") > 0.99
        assert {chain[:3] for chain in chains(of_task(own, "request"))} == {
            ("main", "request", phase.__name__)
        }
        stalled = share(own, lambda sample: "loop stall" in sample.labels)
        assert stalled == pytest.approx(int(phase is blocks), abs=0.1)
    least, most = waited
    assert 0.95 * least <= wall(inside(recording.profile, waits)) <= 1.05 * most


def test_a_job_in_a_thread_has_its_task_for_an_origin_and_its_wait_for_a_worker_shows():
    def job():
        burn_ticks(recording)
        return threading.current_thread()

    async def request():
        assert await run_sync(job, limiter=limiter) is not threading.main_thread()

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, name="one")
            nursery.start_soon(request, name="other")

    limiter = trio.CapacityLimiter(1)
    with record() as recording:
        trio.run(main)

    jobs = inside(recording.profile, job)
    assert label_values(jobs, "origin task name") == {"one", "other"}
    assert chains(jobs) == {("request", "job")}
    assert chains(recording.profile.filter(function="<executor queue>")) == {("main", "request")}
