"""At a cap, detail is lost and counted, in stats() and in the profile, but time never is."""

import asyncio
import itertools
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from exported import be_sampled
from sampling import inside, label_values, of_thread, wall
from support import burn, function_names, until

from ddprof_native import Profile, Profiler

pytestmark = pytest.mark.interpreter

LINKS_PER_THREAD = 8


def losses(profile):
    pairs = (comment.partition("=") for comment in profile._header.comments)
    return {key: int(value) for key, _, value in pairs if key.startswith("lost_")}


@pytest.fixture
def profiler(tmp_path):
    profiler = Profiler(output_prefix=tmp_path / "p", rate=2000, max_overhead=0, max_frames=1024)
    yield profiler
    profiler.stop(flush=False)


def windows(folder):
    paths = sorted(folder.glob("p.*.pprof"), key=lambda path: int(path.suffixes[-2][1:]))
    return [Profile.load(path) for path in paths]


def test_too_many_names_become_overflow_until_the_next_window(profiler, tmp_path):
    def call(functions):
        return functions.pop()(functions) if functions else time.sleep(0.002)

    def fresh_function(number):
        code = call.__code__.replace(co_qualname=f"{number:x<1000}{number}")
        return types.FunctionType(code, globals())

    before = time.monotonic_ns()
    profiler.start()
    started = time.monotonic_ns()
    numbers = itertools.count()
    for _ in until(lambda: profiler.stats()["overflowed"] >= 1000):
        call([fresh_function(next(numbers)) for _ in range(200)])
        assert next(numbers) < 1_000_000
    least = time.monotonic_ns() - started
    profiler.flush()
    most = time.monotonic_ns() - before
    be_sampled(profiler)
    profiler.stop()

    full, following = windows(tmp_path)
    assert full.filter(function="<overflow>").samples
    assert losses(full)["lost_stacks"] == profiler.stats()["overflowed"]
    assert sum(map(len, function_names(full))) < 2 << 20
    assert 0.98 * least <= wall(of_thread(full, threading.main_thread())) <= 1.02 * most
    assert inside(following, burn).samples
    assert not following.filter(function="<overflow>").samples


def test_too_many_labels_are_replaced_but_threads_and_stacks_stay(profiler, tmp_path):
    count = 20_000  # with their names, a quarter more than a window has room for

    async def sleeper(future):
        await future

    async def main():
        futures = [asyncio.Future() for _ in range(count)]
        tasks = [
            asyncio.create_task(sleeper(future), name=f"{number:0250}")
            for number, future in enumerate(futures)
        ]
        await asyncio.sleep(0)
        with profiler:
            # A closing window has limited time to read tasks, so most must be read before it.
            for _ in until(lambda: profiler.stats()["overflowed"]):
                await asyncio.sleep(0.05)
        for future in futures:
            future.set_result(None)
        await tasks[-1]

    asyncio.run(main())

    [profile] = windows(tmp_path)
    sleepers = inside(profile, sleeper)
    replaced = sleepers.filter(labels={"overflow": "labels"})
    assert 0.1 < wall(replaced) / wall(sleepers) < 0.3
    assert label_values(replaced, "task name") == {None}
    assert label_values(replaced, "thread name") == {"MainThread"}
    assert 0 < losses(profile)["lost_labels"] <= profiler.stats()["overflowed"]
    elapsed = wall(of_thread(profile, threading.main_thread()))
    assert wall(sleepers) == pytest.approx(count * elapsed, rel=0.02)


def test_jobs_nested_beyond_the_origin_maps_room_still_run_and_are_counted(profiler):
    with mock.patch.object(ThreadPoolExecutor, "submit", lambda pool, job: job()), profiler:

        def nest(depth):
            return ThreadPoolExecutor().submit(lambda: nest(depth - 1)) + 1 if depth else 0

        async def main():
            return nest(LINKS_PER_THREAD + 3)

        assert asyncio.run(main()) == LINKS_PER_THREAD + 3

    assert profiler.stats()["overflowed"] == 3
