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
from sampling import cpu, inside, label_values, of_thread, stats, wall
from support import burn, function_names, until

from ddprof_native import Profile, Profiler, _native, labels, record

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


def test_too_many_tasks_at_once_lose_their_names_but_not_their_labels(profiler, tmp_path):
    count = 20_000  # with their names, more than a window has room for

    async def sleeper(future):
        await future

    async def main():
        futures = [asyncio.Future() for _ in range(count)]
        with labels(tenant="acme"):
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
    replaced = sleepers.filter(labels={"overflow": "identity"})
    assert wall(replaced) > 0.1 * wall(sleepers)
    assert 0.25 * count < len(label_values(sleepers, "task name")) < 0.9 * count
    assert label_values(replaced, "tenant") == {"acme"}
    assert label_values(replaced, "task name") == {None}
    assert label_values(replaced, "thread name") == {"MainThread"}
    assert 0 < losses(profile)["lost_identities"] <= profiler.stats()["overflowed"]
    elapsed = wall(of_thread(profile, threading.main_thread()))
    assert wall(sleepers) == pytest.approx(count * elapsed, rel=0.02)


async def serve_until_thinned(stats):
    """Serves waves of requests, and then one that stalls. Returns the endpoints and the CPU used.

    Long names fill a window sooner. A Profiler may have no budget to read a wave's waiting tasks,
    so one request of each holds the thread until it is seen.
    """
    numbers, cpu_before = itertools.count(1), time.thread_time_ns()

    async def ticks(count):
        goal = stats()["ticks"] + count
        for _ in until(lambda: stats()["ticks"] >= goal):
            await asyncio.sleep(0.001)

    async def request(endpoint, work):
        number = next(numbers)
        asyncio.current_task().set_name(f"{number:0250}")
        span = _native.Span(number, number, number, None, None)
        span.describe("web", f"GET {endpoint}")
        _native.SPAN.set(span)
        with labels(endpoint=endpoint):
            await work()

    async def block(seconds=0):
        started, goal = time.monotonic(), stats()["ticks"] + 5
        for _ in until(lambda: stats()["ticks"] >= goal and time.monotonic() > started + seconds):
            time.sleep(0.002)

    endpoints = []
    for _ in until(lambda: stats()["overflowed"] > 10_000):
        endpoints.append(f"/{len(endpoints)}")
        done = asyncio.Event()
        wave = [asyncio.create_task(request(endpoints[-1], done.wait)) for _ in range(500)]
        await asyncio.create_task(request(endpoints[-1], block))
        await ticks(60)
        done.set()
        await asyncio.wait(wave)
    await asyncio.create_task(request("/late", lambda: block(0.3)))
    return endpoints, time.thread_time_ns() - cpu_before


@pytest.mark.parametrize(
    ("way", "settings"),
    [("record", {}), ("record", {"timeline": False}), ("Profiler", {"memory": True})],
)
def test_a_long_window_keeps_endpoints_and_stalls_and_thins_tasks_evenly(way, settings, tmp_path):
    cpu_before = time.thread_time_ns()
    if way == "record":
        with record(**settings) as recording:
            endpoints, cpu_inside = asyncio.run(serve_until_thinned(lambda: stats(recording)))
        cpu_used = time.thread_time_ns() - cpu_before
        profile = recording.profile
    else:
        fast = {"rate": 1000, "max_overhead": 0, "upload_interval": "1h"}
        with Profiler(output_prefix=tmp_path / "p", **fast, **settings) as profiler:
            with labels(endpoint="/leak"):
                kept = bytes(50 << 20)
            endpoints, cpu_inside = asyncio.run(serve_until_thinned(profiler.stats))
        cpu_used = time.thread_time_ns() - cpu_before
        [profile] = windows(tmp_path)
        assert sum(losses(profile).values()) <= profiler.stats()["overflowed"]
        leak = profile.filter(labels={"endpoint": "/leak"}).total("heap-space")
        assert leak == pytest.approx(len(kept), rel=0.01)

    assert losses(profile).keys() - {"lost_timestamps"} == {"lost_identities"}
    waiting = profile.filter(function="Event.wait", awaiting=True)
    served = waiting.samples + profile.filter(function="serve_until_thinned.<locals>.block").samples
    pairs = {(s.labels.get("endpoint"), s.labels.get("trace endpoint")) for s in served}
    assert pairs == {(endpoint, f"GET {endpoint}") for endpoint in [*endpoints, "/late"]}
    quarter = len(endpoints) // 4
    for some in endpoints[:quarter], endpoints[-quarter:]:
        its = [s.labels for s in waiting.samples if s.labels["endpoint"] in some]
        assert any("overflow" in each for each in its)
        assert any("span id" in each and "task name" in each for each in its)
        assert any("end_timestamp_ns" in each for each in its) == settings.get("timeline", True)

    stalled = [s for s in profile.samples if "loop stall" in s.labels]
    late = [s.labels for s in stalled if s.labels.get("endpoint") == "/late"]
    assert late
    assert all(each["trace endpoint"] == "GET /late" and "task name" in each for each in late)
    main = of_thread(profile, threading.main_thread())
    assert wall(main) == pytest.approx(profile._header.duration_ns, rel=0.001)
    assert cpu_inside <= cpu(main) <= cpu_used


def test_jobs_nested_beyond_the_origin_maps_room_still_run_and_are_counted(profiler):
    with mock.patch.object(ThreadPoolExecutor, "submit", lambda pool, job: job()), profiler:

        def nest(depth):
            return ThreadPoolExecutor().submit(lambda: nest(depth - 1)) + 1 if depth else 0

        async def main():
            return nest(LINKS_PER_THREAD + 3)

        assert asyncio.run(main()) == LINKS_PER_THREAD + 3

    assert profiler.stats()["overflowed"] == 3
