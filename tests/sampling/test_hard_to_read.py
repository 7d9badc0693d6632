"""Threads and tasks that are awkward to read still get their own time, and no more."""

import asyncio
import ctypes
import time

import pytest
from sampling import Timed, after_ticks, cpu, inside, of_task, wait_ticks, wall
from support import run

from ddprof_native import record

pytestmark = pytest.mark.interpreter


async def nested(depth, innermost):
    await (nested(depth - 1, innermost) if depth else innermost())


def test_tasks_that_step_faster_than_their_chains_can_be_walked_keep_their_time():
    async def first_wait(go):
        await go.wait()

    async def hop(go):
        await first_wait(go)
        while not done():
            sum(range(500))
            await nested(12, lambda: asyncio.sleep(0))

    async def main():
        nonlocal done, first_wait_ns
        go = asyncio.Event()
        tasks = [asyncio.create_task(hop(go), name=name) for name in "AB"]
        before = time.monotonic_ns()
        with timed:
            await asyncio.to_thread(wait_ticks, timed.recording, 10)
            done = after_ticks(timed.recording, 500)
            go.set()
            await asyncio.sleep(0)
            await asyncio.to_thread(wait_ticks, timed.recording, 2)
            first_wait_ns = time.monotonic_ns() - before
            await asyncio.gather(*tasks)

    done = first_wait_ns = None
    timed = Timed()
    asyncio.run(main())

    for name in "AB":
        own = of_task(timed.profile, name)
        assert 0.9 * timed.least_ns <= wall(own) <= timed.most_ns
        assert wall(own.filter(function="<unreadable>")) < 0.1 * wall(own)
        assert wall(inside(own, first_wait)) <= first_wait_ns


def test_more_deep_chains_than_fit_in_one_batch_are_all_read():
    async def main():
        forever = asyncio.Event().wait
        tasks = [asyncio.create_task(nested(140, forever), name="deep") for _ in range(128)]
        await asyncio.sleep(0)
        with timed:
            await asyncio.to_thread(wait_ticks, timed.recording)
        return len(tasks)

    timed = Timed()
    count = asyncio.run(main())

    assert wall(inside(timed.profile, nested)) >= count * timed.least_ns


CALLBACKS = """
#include <pthread.h>
#include <time.h>
static void *burn_then_call(void *callback) {
    struct timespec used = {0};
    while (used.tv_nsec < 50000000) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    for (int i = 0; i < 30; i++) ((void (*)(void))callback)();
    return 0;
}
void go(void *callback) {
    pthread_t thread;
    pthread_create(&thread, 0, burn_then_call, callback);
    pthread_join(thread, 0);
}
"""


def test_a_c_thread_is_not_charged_its_old_cpu_at_each_call_into_python(tmp_path):
    run("cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", tmp_path / "c.so", input=CALLBACKS)
    library = ctypes.CDLL(str(tmp_path / "c.so"))

    def callback():
        time.sleep(0.02)

    before = time.process_time_ns()
    with record(rate=100) as recording:
        library.go(ctypes.CFUNCTYPE(None)(callback))
    used = time.process_time_ns() - before

    assert inside(recording.profile, callback).samples
    assert 50e6 <= cpu(recording.profile) <= used
