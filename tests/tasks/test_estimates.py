"""With more tasks than a tick can read, totals stay true, and no estimate has a task's name."""

import asyncio
import collections
import gc
import random
import time

import pytest
from sampling import MS, inside, label_values, of_task, share, wall
from support import ROOT, TIMEOUT, run_code

from ddprof_native import Profile, Profiler, labels, set_trace_context

pytestmark = pytest.mark.interpreter

TICKS = 1500


@pytest.fixture
def profiler(tmp_path):
    """With the usual budget for each tick, and more ticks, so that the tests can be short."""
    gc.disable()
    yield Profiler(output_prefix=tmp_path / "p", rate=500, max_overhead=0)
    gc.enable()


def after(profiler, ticks):
    goal, deadline = profiler.stats()["ticks"] + ticks, time.monotonic() + TIMEOUT

    async def wait():
        while profiler.stats()["ticks"] < goal:
            assert time.monotonic() < deadline, "the sampler takes no ticks"
            await asyncio.sleep(0.02)

    return asyncio.create_task(wait())


async def idle(release):
    await release


async def make_idle(count):
    futures = [asyncio.Future() for _ in range(count)]
    tasks = [asyncio.create_task(idle(future)) for future in futures]
    await asyncio.sleep(0)
    return futures, tasks


class Requests:
    """Each times itself, and has a span of its own."""

    def __init__(self):
        self.lives = {}
        self.random = random.Random(1)

    async def query(self):
        number = len(self.lives) + 1
        self.lives[number] = 0
        with labels(endpoint="/orders"), set_trace_context(number, number):
            began = time.monotonic_ns()
            await asyncio.sleep(self.random.uniform(0.01, 0.02))
            self.lives[number] = time.monotonic_ns() - began

    async def client(self, end, has_own_task):
        while not end.done():
            name = f"request {len(self.lives) + 1}"
            await (asyncio.create_task(self.query(), name=name) if has_own_task else self.query())
            await asyncio.sleep(self.random.random() * 0.03)


def totals_by(profile, key):
    totals = collections.Counter()
    for sample in profile.samples:
        totals[sample.labels.get(key)] += sample.values["wall-time"]
    return totals


@pytest.mark.timing
@pytest.mark.parametrize("has_own_task", [True, False], ids=["new tasks", "old workers"])
@pytest.mark.parametrize("count", [0, 20_000])
def test_short_requests_have_their_total_beside_idle_tasks(profiler, tmp_path, count, has_own_task):
    async def worker(start):
        await requests.client(await start, has_own_task)

    async def main():
        kept = await make_idle(count)
        start = asyncio.Future()
        workers = [asyncio.create_task(worker(asyncio.shield(start))) for _ in range(40)]
        with profiler:
            await asyncio.sleep(1)  # so that the workers count as idle too
            start.set_result(after(profiler, TICKS))
            await asyncio.gather(*workers)
        return kept

    requests = Requests()
    asyncio.run(main())

    queries = inside(Profile.load(tmp_path), Requests.query)
    assert wall(queries) == pytest.approx(sum(requests.lives.values()), rel=0.1)
    assert share(queries, lambda sample: sample.labels.get("endpoint") == "/orders") > 0.95
    by_span = totals_by(queries, "span id")
    assert by_span.pop(None) > 0
    inflated = [span for span, seen in by_span.items() if seen > requests.lives[span] + 6 * MS]
    assert len(by_span) > 500
    assert len(inflated) < 0.02 * len(by_span)  # a tick can come late
    nameless = [sample for sample in queries.samples if "task id" not in sample.labels]
    assert not any({"span id", "end_timestamp_ns"} & set(sample.labels) for sample in nameless)


@pytest.mark.timing
@pytest.mark.parametrize(("kind", "shape"), [("asyncio_tasks", "anyone"), ("greenlets", "spawned")])
def test_a_burst_has_its_total_beside_many_that_are_idle(kind, shape, tmp_path):
    source = f"""
        from ddprof_native import Profiler
        from testbed import bursts

        profiler = Profiler(output_prefix="{tmp_path}/p", rate=500, max_overhead=0)
        print(bursts.run("{kind}", profiler, idle=10_000, seconds=3, shape="{shape}", quiet=0.6))
    """
    true_seconds = float(run_code(source, cwd=ROOT).stdout)

    queries = Profile.load(tmp_path).filter(function="query")
    assert wall(queries) == pytest.approx(true_seconds * 1e9, rel=0.1)


@pytest.mark.timing
def test_thousands_of_short_tasks_at_once_have_their_total_and_their_shares(profiler, tmp_path):
    async def timed(seconds, spent):
        began = time.monotonic_ns()
        await asyncio.sleep(seconds)
        spent.append(time.monotonic_ns() - began)

    async def brief():
        await timed(0.1, spent[brief])

    async def lasting():
        await timed(0.4, spent[lasting])

    async def client(end, choices):
        await asyncio.sleep(choices.random() * 0.4)
        while not end.done():
            await asyncio.create_task(choices.choice([brief, lasting])())

    async def main():
        with profiler:
            end, choices = after(profiler, TICKS), random.Random(1)
            await asyncio.gather(*(client(end, choices) for _ in range(1500)))

    spent = {brief: [], lasting: []}
    asyncio.run(main())

    profile = Profile.load(tmp_path)
    for kind, lengths in spent.items():
        assert wall(inside(profile, kind)) == pytest.approx(sum(lengths), rel=0.15)


def test_an_idle_task_that_ends_has_no_time_after_its_end(profiler, tmp_path):
    async def main():
        futures, tasks = await make_idle(10_000)
        began = time.monotonic_ns()
        with profiler:
            await asyncio.sleep(0.6)
            await after(profiler, 300)
            for future in futures:
                future.set_result(None)
            await asyncio.wait(tasks)
            life = time.monotonic_ns() - began
            await after(profiler, 300)
        return life

    life = asyncio.run(main())

    by_task = totals_by(inside(Profile.load(tmp_path), idle), "task name")
    del by_task[None]
    assert len(by_task) > 1000
    assert max(by_task.values()) <= life


def test_idle_tasks_keep_their_names_and_stacks_from_window_to_window(profiler, tmp_path):
    async def main():
        _, tasks = await make_idle(2000)
        with profiler:
            for _ in range(3):
                await after(profiler, 50)
                profiler.flush()
        return tasks

    tasks = asyncio.run(main())

    third = Profile.load(
        sorted(tmp_path.glob("p.*.pprof"), key=lambda path: int(path.suffixes[-2][1:]))[2]
    )
    sleepers = inside(third, idle)
    assert label_values(sleepers, "task id") == set(map(id, tasks))
    elapsed = wall(third.filter(labels={"thread name": "MainThread"}, awaiting=False))
    assert wall(of_task(third, tasks[7].get_name())) == pytest.approx(elapsed, rel=0.02)


def test_the_classes_whose_instances_are_noted_behave_as_before():
    run_code("""
        import asyncio, inspect, greenlet, trio
        import ddprof_native

        class Early(greenlet.greenlet):
            def __new__(cls, *args):
                return super().__new__(cls)

        async def main():
            class Late(asyncio.Task):
                def __new__(cls, *args):
                    return super().__new__(cls)
            for kind in Late, asyncio.tasks._PyTask:
                assert await kind(asyncio.sleep(0, 7)) == 7

        def describe():
            kinds = asyncio.Task, asyncio.tasks._PyTask, greenlet.greenlet, trio.lowlevel.Task
            return [(kind, dict(vars(kind)), inspect.getdoc(kind)) for kind in kinds]

        before = describe()
        for _ in range(2):
            with ddprof_native.record():
                asyncio.run(main())
                assert Early(lambda: 7).switch() == 7
                assert describe() == before
                asyncio.Future.__new__(asyncio.Task)._log_destroy_pending = False
                object.__new__(asyncio.tasks._PyTask)._log_destroy_pending = False
        asyncio.run(main())
        trio.run(trio.sleep, 0)
    """)
