"""A pool's samples name the task that submitted the job, for exactly as long as the job runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from sampling import burn_seen, burn_ticks, cpu, inside, label_values, names, share, wait_ticks
from support import TIMEOUT, burn

from ddprof_native import record

pytestmark = pytest.mark.interpreter


def job(recording):
    burn_ticks(recording)


def other_job(recording):
    burn_ticks(recording)


def origins(profile):
    return {
        (s.labels.get("origin task id"), s.labels.get("origin task name")) for s in profile.samples
    }


def as_task(name, coroutine, run=asyncio.run):
    """Runs the coroutine as a task, and returns what the origin of its jobs should be."""

    async def main():
        task = asyncio.create_task(coroutine, name=name)
        await task
        return id(task), task.get_name()

    return run(main())


async def through_run_in_executor(pool, *call):
    await asyncio.get_running_loop().run_in_executor(pool, *call)


async def through_default_executor(pool, *call):
    await asyncio.get_running_loop().run_in_executor(None, *call)


async def through_to_thread(pool, *call):
    await asyncio.to_thread(*call)


async def through_submit(pool, *call):
    await asyncio.wrap_future(pool.submit(*call))


async def through_map(pool, function, argument):
    list(pool.map(function, [argument] * 3))


@pytest.fixture
def pool():
    with ThreadPoolExecutor(max_workers=1) as pool:
        yield pool


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(
    "offload",
    [
        through_run_in_executor,
        through_default_executor,
        through_to_thread,
        through_submit,
        through_map,
    ],
)
def test_a_job_names_the_task_that_submitted_it(ddprof, pool, offload, run):
    origin = as_task("request", offload(pool, job, ddprof), run)

    profile = ddprof.stop()
    assert origins(inside(profile, job)) == {origin}
    assert label_values(inside(profile, job), "task id") == {None}
    own = profile.filter(labels={"task name": "request"})
    assert label_values(own, "task id") == {origin[0]}
    assert origins(own) == {(None, None)}


@pytest.mark.parametrize("name", [None, "Zahlung über 支付 🧾"], ids=["default", "non-ASCII"])
def test_the_origin_has_the_name_that_the_task_shows(ddprof, pool, name):
    origin = as_task(name, through_submit(pool, job, ddprof))

    assert origins(inside(ddprof.stop(), job)) == {origin}


def test_the_origin_keeps_the_name_that_it_had_at_submit(ddprof, pool):
    async def request():
        renamed = threading.Event()
        pool.submit(renamed.wait, TIMEOUT)
        queued = pool.submit(job, ddprof)
        asyncio.current_task().set_name("after")
        renamed.set()
        await asyncio.wrap_future(queued)

    task_id, _ = as_task("before", request())

    assert origins(inside(ddprof.stop(), job)) == {(task_id, "before")}


def test_a_job_that_outlives_its_task_keeps_the_origin(ddprof, pool):
    task_is_gone = threading.Event()

    async def fire_and_forget():
        pool.submit(task_is_gone.wait, TIMEOUT)
        pool.submit(job, ddprof)

    origin = as_task("brief", fire_and_forget())
    task_is_gone.set()
    pool.shutdown()

    assert origins(inside(ddprof.stop(), job)) == {origin}


@pytest.mark.parametrize("workers", [1, 2])
def test_short_jobs_of_two_tasks_never_swap_origins(ddprof, workers):
    def for_a():
        burn(0.0002)

    def for_b():
        burn(0.0002)

    async def request(pool, function):
        for _ in range(300):
            await through_run_in_executor(pool, function)

    async def main(pool):
        a = asyncio.create_task(request(pool, for_a), name="a")
        b = asyncio.create_task(request(pool, for_b), name="b")
        await asyncio.gather(a, b)
        return id(a), id(b)

    with ThreadPoolExecutor(workers) as pool:
        a, b = asyncio.run(main(pool))

    profile = ddprof.stop()
    assert origins(inside(profile, for_a)) == {(a, "a")}
    assert origins(inside(profile, for_b)) == {(b, "b")}


def test_each_task_is_charged_the_cpu_that_it_asked_for(ddprof, pool):
    used = {}

    def work(name, seconds):
        used[name] = burn_seen(ddprof, seconds)

    for name, seconds in ("small", 0.1), ("large", 0.3):
        as_task(name, through_submit(pool, work, name, seconds))

    jobs = inside(ddprof.stop(), burn_seen)
    large = jobs.filter(labels={"origin task name": "large"})
    assert cpu(large) / cpu(jobs) == pytest.approx(used["large"] / sum(used.values()), abs=0.06)


@pytest.mark.parametrize("error", [None, ValueError, SystemExit])
def test_the_origin_ends_with_the_job_however_that_ends(ddprof, pool, error):
    def first():
        burn_ticks(ddprof)
        if error:
            raise error

    async def request():
        assert isinstance(pool.submit(first).exception(), error or type(None))

    origin = as_task("request", request())
    with record() as afterwards:
        wait_ticks(afterwards)
        pool.submit(other_job, afterwards).result()

    assert origins(inside(ddprof.stop(), first)) == {origin}
    assert inside(afterwards.profile, other_job).samples
    assert origins(afterwards.profile) == {(None, None)}


def test_a_loop_callback_is_no_task(ddprof, pool):
    async def request():
        asyncio.get_running_loop().call_soon(pool.submit, job, ddprof)
        await asyncio.sleep(0)

    as_task("request", request())
    pool.shutdown()

    assert origins(inside(ddprof.stop(), job)) == {(None, None)}


def test_another_threads_task_is_not_the_origin(ddprof, pool):
    async def request():
        plain = threading.Thread(target=lambda: pool.submit(job, ddprof).result())
        plain.start()
        plain.join()

    as_task("request", request())

    assert origins(inside(ddprof.stop(), job)) == {(None, None)}


def test_a_pool_older_than_the_profiler_is_linked(pool):
    pool.submit(int).result()
    with record() as recording:
        origin = as_task("request", through_run_in_executor(pool, job, recording))

    assert origins(inside(recording.profile, job)) == {origin}


def test_stopping_in_mid_job_neither_waits_for_it_nor_leaves_its_origin_behind(pool):
    started, release = threading.Event(), threading.Event()

    def long_job():
        started.set()
        return release.wait(TIMEOUT)

    async def request():
        futures.append(pool.submit(long_job))

    futures = []
    with record() as first:
        origin = as_task("request", request())
        assert started.wait(TIMEOUT)
        wait_ticks(first, 3)
    release.set()
    assert futures[0].result() is True
    with record() as second:
        pool.submit(other_job, second).result()

    assert origins(inside(first.profile, long_job)) == {origin}
    assert inside(second.profile, other_job).samples
    assert origins(second.profile) == {(None, None)}


def test_a_job_that_runs_a_loop_has_both_an_origin_and_tasks(ddprof, pool):
    async def inner():
        burn_ticks(ddprof)

    origin = as_task("outer", through_submit(pool, as_task, "inner", inner()))

    work = inside(ddprof.stop(), inner)
    assert origins(work) == {origin}
    assert share(work, lambda s: s.labels.get("task name") == "inner") == 1


def test_the_workers_stack_is_the_one_that_it_has_without_an_origin(ddprof, pool):
    as_task("request", through_submit(pool, job, ddprof))
    pool.submit(job, ddprof).result()

    def between_marker_and_job(sample):
        stack = names(sample)
        start = stack.index("<executor>") + 1 if "<executor>" in stack else 0
        return tuple(stack[start : stack.index("job")])

    jobs = inside(ddprof.stop(), job)
    assert label_values(jobs, "origin task name") == {"request", None}
    [stack] = set(map(between_marker_and_job, jobs.samples))
    assert stack[0] == "Thread._bootstrap"
