"""A job's samples stand under the stack that submitted it, in a ThreadPoolExecutor or in AnyIO."""

import asyncio
import inspect
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import uvloop
from sampling import after_ticks, burn_ticks, inside, label_values, names
from support import TIMEOUT, run_code

from ddprof_native import labels, record, set_trace_context

pytestmark = pytest.mark.interpreter


@pytest.fixture
def pool():
    with ThreadPoolExecutor(max_workers=2) as pool:
        yield pool


def job(recording):
    burn_ticks(recording)


def as_task(coroutine, name="request", run=asyncio.run):
    async def main():
        await asyncio.create_task(coroutine, name=name)

    run(main())


def halves(profile):
    """The one stack that all of job() stands on: up to the marker, and from there to the job."""
    [stack] = {tuple(names(s)[: names(s).index("job")]) for s in inside(profile, job).samples}
    cut = stack.index("<executor>") if "<executor>" in stack else -1
    return list(stack[: max(cut, 0)]), list(stack[cut + 1 :])


async def handler(pool, recording):
    await asyncio.wrap_future(hand_over(pool, recording))


def hand_over(pool, recording):
    return pool.submit(job, recording)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_the_tasks_own_frames_then_the_marker_then_the_workers_whole_stack(ddprof, pool, run):
    as_task(handler(pool, ddprof), run=run)

    submitter, worker = halves(ddprof.stop())
    assert submitter == ["handler", "hand_over"]
    assert worker[:4] == ["Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run", "_worker"]
    assert worker[4] == "_WorkItem.run"


def test_the_submitters_lines_are_those_at_submit(ddprof, pool):
    async def request():
        future, line = pool.submit(job, ddprof), inspect.currentframe().f_lineno
        lines.append(line)
        await asyncio.wrap_future(future)

    lines = []
    as_task(request())

    roots = {sample.frames[0] for sample in inside(ddprof.stop(), job).samples}
    assert [(f.name, f.file, f.line) for f in roots] == [(request.__qualname__, __file__, *lines)]


def test_without_stitching_the_stack_is_plain_and_the_origin_stays(ddprof, pool):
    with record(stitch=False) as plain:
        as_task(handler(pool, plain))
        as_task(handler(pool, ddprof))  # each recording has its own sampler to wait for

    assert halves(plain.profile) == ([], halves(ddprof.stop())[1])
    assert label_values(inside(plain.profile, job), "origin task name") == {"request"}


def test_a_submit_from_no_task_is_not_stitched(ddprof, pool):
    hand_over(pool, ddprof).result()

    submitter, worker = halves(ddprof.stop())
    assert (submitter, worker[0]) == ([], "Thread._bootstrap")


async def descend(levels, pool, recording):
    await (descend(levels - 1, pool, recording) if levels > 1 else handler(pool, recording))


@pytest.mark.parametrize(
    ("depth", "root"),
    [
        (64, ["descend"]),
        (65, ["<2 frames omitted>"]),
        (500, ["<437 frames omitted>"]),
    ],
)
def test_a_deep_submitter_keeps_its_innermost_frames(ddprof, pool, depth, root):
    as_task(descend(depth - 2, pool, ddprof))

    assert halves(ddprof.stop())[0] == root + ["descend"] * 61 + ["handler", "hand_over"]


def test_a_job_submitted_by_a_job_inherits_the_origin(ddprof, pool):
    def middle(levels):
        with ThreadPoolExecutor(1) as inner:
            (inner.submit(middle, levels - 1) if levels else inner.submit(job, ddprof)).result()

    async def request():
        await asyncio.wrap_future(pool.submit(middle, 2))

    as_task(request())

    profile = ddprof.stop()
    submitter, worker = halves(profile)
    assert submitter == [request.__qualname__]
    assert "<executor>" not in worker
    assert label_values(inside(profile, job), "origin task name") == {"request"}


def test_a_job_that_runs_a_loop_is_stitched_and_its_tasks_are_origins_themselves(ddprof, pool):
    async def inner():
        await handler(pool, ddprof)
        done = after_ticks(ddprof)  # the job may have ended before this thread came to await it
        while not done():
            await asyncio.sleep(0.005)

    async def outer():
        await asyncio.wrap_future(pool.submit(as_task, inner(), "inner"))

    as_task(outer(), "outer")

    profile = ddprof.stop()
    assert halves(profile)[0] == [inner.__qualname__, "handler", "hand_over"]
    assert label_values(inside(profile, job), "origin task name") == {"inner"}
    waiting = profile.filter(labels={"task name": "inner"}, awaiting=True)
    assert {tuple(names(s)[:3]) for s in waiting.samples} == {
        (outer.__qualname__, "<executor>", "Thread._bootstrap")
    }


def test_a_submitter_whose_code_has_been_freed_is_not_mistaken_for_another():
    def make(name):
        scope = {}
        exec(f"async def {name}(pool, *call): pool.submit(*call)", scope)
        return scope.pop(name)

    with ThreadPoolExecutor(1) as pool, record() as recording:
        gate = threading.Event()
        pool.submit(gate.wait, TIMEOUT)
        as_task(make("gone")(pool, job, recording))
        usurpers = [make("usurper") for _ in range(100)]
        gate.set()
        pool.shutdown()

    assert usurpers
    assert halves(recording.profile)[0] in (["gone"], ["<unreadable>"])


def test_submitters_keep_their_frames_while_other_code_is_freed():
    """On 3.11 code objects share counters of frees. About 24 of these have theirs raised."""
    tasks, depth, scope = 10, 50, {}
    for n in range(tasks * depth):
        call = f"await f{n + 1}(*call)" if (n + 1) % depth else "call[0].submit(*call[1:])"
        exec(f"async def f{n}(*call): {call}", scope)
    others = [job.__code__.replace() for _ in range(40_000)]
    random.Random(1).shuffle(others)  # addresses at even steps would collide all together, or not

    with ThreadPoolExecutor(1) as pool, record() as recording:
        gate = threading.Event()
        pool.submit(gate.wait, TIMEOUT)
        for n in range(0, tasks * depth, depth):
            as_task(scope[f"f{n}"](pool, job, recording))
        del others[:800]
        gate.set()
        pool.shutdown()

    seen = {name for sample in inside(recording.profile, job).samples for name in names(sample)}
    assert len(scope.keys() - seen - {"__builtins__"}) <= 8


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_anyios_workers_get_the_origin_the_stack_and_the_context(ddprof, run):
    def untraced():
        burn_ticks(ddprof)

    async def route():
        with labels(tenant="acme"), set_trace_context(1, 2):
            await anyio.to_thread.run_sync(job, ddprof)

    async def main():
        await asyncio.create_task(route(), name="first")
        await asyncio.create_task(anyio.to_thread.run_sync(untraced), name="second")

    run(main())

    profile = ddprof.stop()
    submitter, worker = halves(profile)
    assert submitter == [route.__qualname__, "run_sync"]
    start = ["Thread._bootstrap", "Thread._bootstrap_inner"]
    in_anyio_3_0 = [*start, "Thread.run", "_thread_pool_worker"]
    assert worker in ([*start, "WorkerThread.run"], in_anyio_3_0)
    keys = ("origin task name", "tenant", "span id")
    first, second = inside(profile, job), inside(profile, untraced)
    assert [label_values(first, key) for key in keys] == [{"first"}, {"acme"}, {2}]
    assert [label_values(second, key) for key in keys] == [{"second"}, {None}, {None}]
    assert label_values(first, "thread native id") == label_values(second, "thread native id")


def test_anyio_gives_the_same_results_and_errors(ddprof):
    async def main():
        assert await anyio.to_thread.run_sync(divmod, 7, 2) == (3, 1)
        with pytest.raises(ZeroDivisionError):
            await anyio.to_thread.run_sync(divmod, 7, 0)
        call_back = anyio.from_thread.run_sync
        assert await anyio.to_thread.run_sync(call_back, sys.intern, "home") == "home"

    asyncio.run(main())


@pytest.mark.slow
def test_a_million_queued_jobs_of_one_map_share_one_stack():
    """Its pool keeps only the callables, as a gigabyte of real futures would hide our share."""
    source = """
        import asyncio, resource
        from concurrent.futures import ThreadPoolExecutor
        from ddprof_native import record

        queue = []
        ThreadPoolExecutor.submit = lambda pool, function, item: queue.append(function)

        async def descend(levels):
            if levels:
                return await descend(levels - 1)
            return ThreadPoolExecutor().map(abs, range(1_000_000))

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

        with record(rate=10) as recording:
            before = peak()
            asyncio.run(descend(20))
            print((peak() - before) // len(queue), queue[-1] is not abs)
    """
    bytes_per_job, was_hooked = run_code(source).stdout.split()

    assert was_hooked == "True"
    assert int(bytes_per_job) < 128  # a stack of its own for each would add 500
