"""A request is followed through asgiref's sync_to_async() and async_to_sync(), as in Django."""

import asyncio
import contextvars
import gc
import inspect
import threading
import time
import traceback
import weakref

import pytest
import uvloop
from asgiref.current_thread_executor import CurrentThreadExecutor
from asgiref.sync import (
    AsyncToSync,
    ThreadSensitiveContext,
    async_to_sync,
    markcoroutinefunction,
    sync_to_async,
)
from sampling import (
    burn_ticks,
    inside,
    label_values,
    names,
    of_task,
    share,
    short_names,
    sleep_ticks,
    wait_ticks,
    wall,
)
from support import TIMEOUT, run_code, until

from ddprof_native import labels, record

pytestmark = pytest.mark.interpreter

X = "<executor>"
LANDMARKS = {X, "wsgi", "asgi", "middleware", "view", "child", "query", "compute", "pause"}


def wsgi(view, *arguments):
    return async_to_sync(view)(*arguments)


def middleware(view, *arguments, **options):
    return async_to_sync(view, **options)(*arguments)


async def asgi(function, *arguments, **options):
    asyncio.current_task().set_name("request")
    async with ThreadSensitiveContext():
        return await sync_to_async(function)(*arguments, **options)


def nested(view, *arguments):
    return asyncio.run(asgi(middleware, view, *arguments))


def nested_on_uvloop(view, *arguments):
    return uvloop.run(asgi(middleware, view, *arguments))


def nested_in_a_new_loop(view, *arguments):
    return asyncio.run(asgi(middleware, view, *arguments, force_new_loop=True))


# Each way to reach a coroutine, with the landmarks that it should then stand under.
SERVERS = {
    wsgi: ("wsgi", X),
    nested: ("asgi", X, "middleware", X),
    nested_on_uvloop: ("asgi", X, "middleware", X),
    nested_in_a_new_loop: ("asgi", X, "middleware", X),
}
on_each_server = pytest.mark.parametrize("serve", SERVERS)


def query(recording):
    burn_ticks(recording)


def compute(recording):
    burn_ticks(recording)


async def pause(recording):
    await sleep_ticks(recording, 25)


def path(sample):
    return tuple(name for name in short_names(sample) if name in LANDMARKS)


def paths(profile):
    return set(map(path, profile.samples))


def waits(profile, function):
    return inside(profile, function).filter(awaiting=True)


def test_a_job_under_asgi_stands_under_its_task(ddprof):
    asyncio.run(asgi(query, ddprof))

    jobs = inside(ddprof.stop(), query)
    assert paths(jobs) == {("asgi", X, "query")}
    assert label_values(jobs, "origin task name") == {"request"}


@on_each_server
@pytest.mark.parametrize("thread_sensitive", [True, False])
def test_a_job_stands_under_its_task_and_that_tasks_caller(ddprof, serve, thread_sensitive):
    async def view():
        asyncio.current_task().set_name("the view")
        with labels(step="query"):
            await sync_to_async(query, thread_sensitive=thread_sensitive)(ddprof)

    serve(view)

    jobs = inside(ddprof.stop(), query)
    lender = SERVERS[serve][-2:-1] if thread_sensitive else ()  # it runs on the caller's thread
    assert paths(jobs) == {(*SERVERS[serve], "view", X, *lender, "query")}
    assert label_values(jobs, "origin task name") == {"the view"}
    assert label_values(jobs, "step") == {"query"}


@on_each_server
def test_a_task_that_waits_for_the_callers_thread_is_queued(ddprof, serve):
    started, submitted = threading.Event(), threading.Event()

    def hold():
        started.set()
        submitted.wait(TIMEOUT)
        wait_ticks(ddprof)

    async def view():
        first = asyncio.create_task(sync_to_async(hold)(), name="first")
        await asyncio.to_thread(started.wait, TIMEOUT)
        second = asyncio.create_task(sync_to_async(query)(ddprof), name="second")
        await asyncio.sleep(0)
        submitted.set()
        await asyncio.gather(first, second)

    serve(view)

    second = of_task(ddprof.stop(), "second").filter(awaiting=True)
    assert {names(s)[-1] for s in second.samples} >= {"<executor queue>", "SyncToAsync.__call__"}


def test_the_callers_thread_keeps_its_labels_after_it_has_run_a_job(ddprof):
    async def view():
        await sync_to_async(int)()
        with labels(step="pause"):
            await pause(ddprof)

    with labels(endpoint="/view"):
        wsgi(view)

    blocked = inside(ddprof.stop(), CurrentThreadExecutor.run_until_future)
    assert label_values(blocked, "endpoint") == {"/view"}


@on_each_server
def test_a_coroutines_cpu_and_waits_stand_under_its_caller(ddprof, serve):
    async def view():
        compute(ddprof)
        await pause(ddprof)

    serve(view)

    profile = ddprof.stop()
    assert inside(profile, compute).total("cpu-time") > 0
    assert paths(inside(profile, compute)) == {(*SERVERS[serve], "view", "compute")}
    assert paths(waits(profile, pause)) == {(*SERVERS[serve], "view", "pause")}


@on_each_server
def test_a_task_stands_on_the_same_frames_whether_it_runs_or_waits(ddprof, serve):
    async def view():
        compute(ddprof)
        await pause(ddprof)

    serve(view)

    profile = ddprof.stop()
    samples = [*inside(profile, compute).samples, *waits(profile, pause).samples]
    [base] = {tuple(short_names(s)[: short_names(s).index("view")]) for s in samples}
    assert base[-1] == "main_wrap"


@on_each_server
def test_its_children_do_too_even_if_nobody_awaits_them(ddprof, serve):
    async def child(done):
        compute(ddprof)
        await pause(ddprof)
        done.set()

    async def view():
        done = asyncio.Event()
        task = asyncio.create_task(child(done))
        await done.wait()
        await task

    serve(view)

    profile = ddprof.stop()
    assert paths(inside(profile, compute)) == {(*SERVERS[serve], "child", "compute")}
    assert paths(waits(profile, pause)) == {(*SERVERS[serve], "child", "pause")}


def test_allocations_stand_under_the_caller():
    async def view():
        return [bytes(1 << 20) for _ in range(64)]

    with record(memory=True) as recording:
        nested(view)

    allocated = inside(recording.profile, view)
    assert share(allocated, lambda s: path(s) == (*SERVERS[nested], "view"), "alloc-space") == 1


def test_other_tasks_of_the_loop_and_one_that_outlives_the_call_stand_alone(ddprof):
    async def child(go):
        await go.wait()
        compute(ddprof)

    async def view(go):
        task = asyncio.create_task(child(go))
        await sleep_ticks(ddprof)
        return task

    async def main():
        go = asyncio.Event()
        neighbour = asyncio.create_task(pause(ddprof))
        survivor = await asgi(middleware, view, go)
        await sleep_ticks(ddprof)
        go.set()
        await asyncio.gather(neighbour, survivor)

    asyncio.run(main())

    profile = ddprof.stop()
    assert paths(waits(profile, pause)) == {("pause",)}
    assert paths(inside(profile, compute)) == {("child", "compute")}
    assert paths(waits(profile, child)) == {(*SERVERS[nested], "child"), ("child",)}


def test_a_loop_that_a_job_runs_stands_under_that_job(ddprof):
    async def child():
        compute(ddprof)
        await pause(ddprof)

    async def view():
        await sync_to_async(lambda: asyncio.run(child()), thread_sensitive=False)()

    wsgi(view)

    profile = ddprof.stop()
    assert paths(inside(profile, compute)) == {("wsgi", X, "view", X, "child", "compute")}
    assert paths(waits(profile, pause)) == {("wsgi", X, "view", X, "child", "pause")}


@pytest.mark.parametrize("force_new_loop", [False, True])
def test_the_outer_task_waits_before_and_after_the_view_but_not_beside_it(ddprof, force_new_loop):
    parts = {}

    async def view():
        with record() as parts["view"]:
            await pause(parts["view"])

    def let_the_loop_finish_its_step(loop):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(TIMEOUT)

    def handle(loop):
        let_the_loop_finish_its_step(loop)
        with record() as parts["before"]:
            wait_ticks(parts["before"])
        middleware(view, force_new_loop=force_new_loop)
        let_the_loop_finish_its_step(loop)
        with record() as parts["after"]:
            wait_ticks(parts["after"])

    with asyncio.Runner() as runner:
        runner.run(asgi(handle, runner.get_loop()))

    outer = {
        part: wall(of_task(recording.profile, "request").filter(awaiting=True))
        for part, recording in parts.items()
    }
    assert outer["before"] > 0
    assert outer["after"] > 0
    assert outer["view"] == 0
    assert wall(waits(parts["view"].profile, pause)) > 0


@pytest.mark.skipif(
    "args" in inspect.signature(AsyncToSync.main_wrap).parameters,
    reason="this async_to_sync() calls make_view() on the loop, which this test blocks",
)
def test_many_outer_tasks_all_stop_waiting_as_their_views_start():
    """They do not move meanwhile, and are too many to be read again in turn within a few ticks."""
    count = 200
    go, ready = threading.Event(), threading.Semaphore(0)
    entered, started = [], []

    async def view(leave):
        started.append(None)
        await leave.wait()

    def make_view(leave):  # runs inside async_to_sync(), just before it calls the loop
        ready.release()
        return view(leave)

    def handle(leave):
        entered.append(None)
        go.wait(TIMEOUT)
        middleware(markcoroutinefunction(make_view), leave)

    async def main():
        leave = asyncio.Event()
        requests = [asyncio.create_task(asgi(handle, leave)) for _ in range(count)]
        for _ in until(lambda: len(entered) == count):
            await pause(recording)
        go.set()
        for _ in range(count):
            assert ready.acquire(timeout=TIMEOUT)  # blocks the loop, so the views start together
        for _ in until(lambda: len(started) == count):
            await asyncio.sleep(0)
        await sleep_ticks(recording, 1)
        since = time.time_ns()
        await pause(recording)
        up_to = time.time_ns()
        await pause(recording)
        leave.set()
        await asyncio.gather(*requests)
        return since, up_to

    with record(timeline=True) as recording:
        wsgi(asyncio.sleep, 0)  # outer tasks are watched only from a process's first call
        since, up_to = asyncio.run(main())

    outer = of_task(recording.profile, "request").filter(awaiting=True)
    ends = [(s.labels["end_timestamp_ns"], s.values["wall-time"]) for s in outer.samples]
    assert any(end < since for end, _ in ends)
    assert not [end for end, length in ends if end > since and end - length < up_to]


def test_a_deep_caller_keeps_its_innermost_frames():
    def descend(levels, recording):
        return descend(levels - 1, recording) if levels else middleware(pause, recording)

    with record(max_frames=512) as recording:
        asyncio.run(asgi(descend, 300, recording))

    [stack] = {
        tuple(short_names(s)[: names(s).index(X)]) for s in waits(recording.profile, pause).samples
    }
    assert stack[0].endswith(" frames omitted>")
    assert stack[1:] == ("descend",) * 254 + ("middleware",)


def test_without_stitching_the_stack_is_plain():
    async def view():
        compute(plain)
        await pause(plain)

    with record(stitch=False) as plain:
        wsgi(view)

    assert paths(inside(plain.profile, compute)) == {("view", "compute")}
    assert paths(waits(plain.profile, pause)) == {("view", "pause")}


def observe():
    """What an application can see of the calls."""

    async def echo(*arguments, **options):
        return await sync_to_async(lambda: (arguments, options))()

    async def fail():
        await sync_to_async(int)("no number")

    class Service:
        method = async_to_sync(echo)

    with pytest.raises(ValueError, match="no number") as failure:
        wsgi(fail)
    return (
        async_to_sync(echo)(1, key=2),
        Service().method(3)[0][1:],
        [frame.name for frame in traceback.extract_tb(failure.tb)],
        inspect.signature(async_to_sync(echo).__call__),
        inspect.signature(object.__new__(CurrentThreadExecutor).submit),
        [variable for variable in contextvars.copy_context() if "ddprof" in variable.name],
    )


def hooked():
    return vars(AsyncToSync)["__call__"], vars(CurrentThreadExecutor)["submit"]


def test_the_hooks_change_no_result_error_or_signature_and_are_undone():
    originals, expected = hooked(), contextvars.Context().run(observe)
    with record():
        assert tuple(hook.__wrapped__ for hook in hooked()) == originals
        assert contextvars.Context().run(observe) == expected
    assert hooked() == originals


def test_a_hook_that_someone_holds_goes_inert():
    async def has_caller():
        return any(v.name == "ddprof_native.caller" for v in contextvars.copy_context())

    with record():
        call = async_to_sync(has_caller).__call__
        assert call()
    assert not call()


@pytest.mark.usefixtures("ddprof")
def test_a_context_that_outlives_the_call_keeps_nothing_of_the_callers_alive():
    class Request:
        pass

    async def view(request):
        return contextvars.copy_context()

    request = Request()
    reference = weakref.ref(request)
    context = wsgi(view, request)
    del request
    gc.collect()

    assert "ddprof_native.caller" in {variable.name for variable in context}
    assert reference() is None


def test_asgiref_may_be_imported_after_the_start():
    result = run_code("""
        import ddprof_native

        async def view():
            burn_until_sampled()

        def handler():
            from asgiref.sync import async_to_sync
            async_to_sync(view)()

        with ddprof_native.record() as recording:
            handler()
        print(bool(recording.profile.filter(function="handler").filter(function="view").samples))
    """)
    assert (result.stdout, result.stderr) == ("True\n", "")
