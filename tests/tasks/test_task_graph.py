"""A leaf task stands under the tasks that await it, whichever way they do."""

import asyncio
import contextlib
import sys
import types
from unittest import mock

import anyio
import httpx
import pytest
import uvloop
from sampling import Timed, burn_ticks, label_values, of_task, share, short_names, sleep_ticks, wall
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Route
from support import TIMEOUT

from ddprof_native import record

pytestmark = pytest.mark.interpreter


class PurePythonLoop(asyncio.SelectorEventLoop):
    def create_future(self):
        return asyncio.futures._PyFuture(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.tasks._PyTask(coroutine, loop=self, **options)


def run_in_python(main):
    """From 3.14, only the pure-Python current_task() knows such tasks."""
    current = getattr(asyncio.tasks, "_py_current_task", asyncio.current_task)
    with (
        mock.patch("anyio._backends._asyncio.current_task", current),
        mock.patch("asyncio.tasks.current_task", current),
        mock.patch("asyncio.current_task", current),
        asyncio.Runner(loop_factory=PurePythonLoop) as runner,
    ):
        return runner.run(main)


LOOPS = pytest.mark.parametrize(
    "run", [asyncio.run, uvloop.run, run_in_python], ids=["asyncio", "uvloop", "pure-python"]
)


def chain(sample):
    """The names of this file's frames, and of markers, from the loop up."""
    stack = [
        name
        for name, frame in zip(short_names(sample), sample.frames, strict=True)
        if frame.file == __file__ or name in ("<unreadable>", "<overflow>")
    ]
    return tuple(name for name in stack[stack.index("observe") + 1 :] if name != "run_in_python")


def chains(profile):
    return set(map(chain, profile.samples))


async def park():
    await asyncio.get_running_loop().create_future()


async def let_tasks_run():
    """Lets every task that can go on do so."""
    for _ in range(80):
        await asyncio.sleep(0)


def observe(*roots, run=asyncio.run, **settings):
    """Records the tasks once all of them are suspended, while another keeps the loop turning."""

    async def main():
        tasks = [asyncio.create_task(root, name="root") for root in roots]
        await let_tasks_run()
        with Timed(**settings) as timed:
            for _ in range(4):
                burn_ticks(timed.recording, 4)
                await asyncio.sleep(0)
        return timed, tasks

    return run(main())[0]


def spawn(coroutine, name="leaf"):
    return asyncio.create_task(coroutine, name=name)


async def by_await(child):
    await spawn(child)


async def by_gather(child):
    await asyncio.gather(asyncio.sleep(0), spawn(child))


async def by_nested_gather(child):
    await asyncio.gather(asyncio.gather(asyncio.gather(spawn(child))))


async def by_gather_of_many_that_finished(child):
    await asyncio.gather(*(asyncio.sleep(0) for _ in range(40)), spawn(child))


async def by_wait(child):
    await asyncio.wait([spawn(child)])


async def by_wait_with_timeout(child):
    await asyncio.wait([spawn(child)], timeout=TIMEOUT, return_when=asyncio.FIRST_COMPLETED)


async def by_wait_for(child):
    await asyncio.wait_for(spawn(child), TIMEOUT)


async def by_shield(child):
    await asyncio.shield(spawn(child))


async def by_wait_for_shield_gather(child):
    await asyncio.wait_for(asyncio.shield(asyncio.gather(spawn(child))), TIMEOUT)


async def by_task_group(child):
    async with asyncio.TaskGroup() as group:
        group.create_task(child, name="leaf")


async def by_as_completed(child):
    for result in asyncio.as_completed([asyncio.sleep(0), spawn(child)]):
        await result


async def by_anyio_group(child):
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: child, name="leaf")


async def by_event_in_a_group(child):
    """The block is still running, but only to hear from the child."""
    done = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        group.create_task(child, name="leaf").add_done_callback(lambda _: done.set())
        await done.wait()


async def by_await_after_other_callbacks(child):
    task = spawn(child)
    task.add_done_callback(id)
    task.add_done_callback(lambda task: None)
    await task


class CustomTask(asyncio.Task):
    pass


async def by_await_of_a_subclass(child):
    await CustomTask(child, name="leaf")


WAYS = pytest.mark.parametrize(
    "way",
    [
        by_await,
        by_gather,
        by_nested_gather,
        by_gather_of_many_that_finished,
        by_wait,
        by_wait_with_timeout,
        by_wait_for,
        by_shield,
        by_wait_for_shield_gather,
        by_task_group,
        by_as_completed,
        by_anyio_group,
        by_event_in_a_group,
        by_await_after_other_callbacks,
        by_await_of_a_subclass,
    ],
)


@LOOPS
@WAYS
def test_a_suspended_leaf_stands_under_its_parent_and_has_all_the_time(way, run):
    timed = observe(way(park()), run=run)

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {(way.__name__, "park")}
    assert label_values(leaf, "thread state") == {"awaiting"}
    timed.check_lasts_throughout(leaf)
    assert not of_task(timed.profile, "root").samples


@LOOPS
@WAYS
def test_a_running_leaf_stands_under_its_parent_and_has_all_the_time(way, run):
    async def work():
        await let_tasks_run()
        with timed:
            burn_ticks(timed.recording, 15)

    def observe():
        run(way(work()))

    timed = Timed()
    observe()

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {(way.__name__, "work")}
    assert not timed.profile.filter(awaiting=True).samples
    assert share(timed.profile.filter(labels={"thread name": "MainThread"}), is_leafs) > 0.8


def is_leafs(sample):
    return sample.labels.get("task name") == "leaf"


@LOOPS
def test_a_task_has_the_same_prefix_whether_it_runs_or_awaits(ddprof, run):
    async def alternate():
        for _ in range(3):
            burn_ticks(ddprof, 5)
            await sleep_ticks(ddprof)

    run(by_gather(alternate()))

    def prefix(sample):
        """Between its steps, the loop may be caught on another line of run_forever()."""
        frames = sample.frames[: short_names(sample).index("alternate")]
        return tuple(f.name if f.name.endswith(".run_forever") else f for f in frames)

    own = ddprof.stop().filter(function=alternate.__qualname__)
    assert {"running", "awaiting"} <= label_values(own, "thread state")
    # Until it starts, its maker may not have got as far as to await it.
    first_line = alternate.__code__.co_firstlineno
    started = [s for s in own.samples if s.frames[len(prefix(s))].line != first_line]
    assert len(set(map(prefix, started))) == 1
    assert not {"_run_once", "_run"} & set(short_names(started[0]))


def test_every_generation_shows_in_order():
    timed = observe(by_task_group(by_wait(by_shield(by_gather(by_await(park()))))))

    leaves = timed.profile.filter(function="park")
    assert chains(leaves) == {
        ("by_task_group", "by_wait", "by_shield", "by_gather", "by_await", "park")
    }
    timed.check_lasts_throughout(of_task(timed.profile, "leaf"))


@pytest.mark.parametrize("count", [3, 200])
def test_each_child_of_a_gather_has_its_own_time(count):
    async def fan_out():
        await asyncio.gather(*(spawn(park()) for _ in range(count)))

    timed = observe(fan_out())

    leaves = of_task(timed.profile, "leaf")
    assert chains(leaves) == {("fan_out", "park")}
    assert len(label_values(leaves, "task id")) == count
    timed.check_lasts_throughout(leaves, copies=count)
    assert not of_task(timed.profile, "root").samples


@pytest.mark.parametrize("count", [1, 40])
def test_a_gather_of_plain_futures_is_a_leaf(count):
    async def gather_futures():
        futures = [asyncio.Future() for _ in range(count)]
        await asyncio.gather(*(asyncio.sleep(0) for _ in range(count)), *futures)

    timed = observe(gather_futures())

    timed.check_lasts_throughout(of_task(timed.profile, "root"))


def test_as_completed_over_plain_futures_is_a_leaf():
    async def take_results():
        for result in asyncio.as_completed([asyncio.Future()]):
            await result

    timed = observe(take_results())

    timed.check_lasts_throughout(of_task(timed.profile, "root"))


def test_a_task_that_nobody_awaits_stands_alone():
    async def creator():
        forgotten = spawn(park(), "forgotten")
        await park()
        await forgotten

    timed = observe(creator())

    assert chains(of_task(timed.profile, "forgotten")) == {("park",)}
    assert chains(of_task(timed.profile, "root")) == {("creator", "park")}
    timed.check_lasts_throughout(timed.profile.filter(function="park"), copies=2)


async def own_wait():
    await asyncio.Event().wait()


async def in_asyncio_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(park(), name="leaf")
        await own_wait()


async def in_anyio_group():
    async with anyio.create_task_group() as group:
        group.start_soon(park, name="leaf")
        await own_wait()


@pytest.mark.parametrize("host", [in_asyncio_group, in_anyio_group])
def test_a_host_with_a_wait_of_its_own_keeps_it_and_lends_only_its_block(host):
    async def outer():
        await host()

    timed = observe(outer())

    leaf, root = (of_task(timed.profile, name) for name in ("leaf", "root"))
    assert chains(leaf) == {("outer", host.__name__, "park")}
    assert chains(root) == {("outer", host.__name__, "own_wait")}
    timed.check_lasts_throughout(leaf)
    timed.check_lasts_throughout(root)


def test_an_empty_group_does_not_hide_the_one_that_its_host_waits_for():
    """AnyIO before 4.2 lists the host among a group's tasks."""

    async def host():
        async with anyio.create_task_group() as group, anyio.create_task_group() as _empty:
            group.start_soon(park, name="leaf")
            await anyio.Event().wait()

    timed = observe(host())

    timed.check_lasts_throughout(of_task(timed.profile, "leaf"))
    assert not of_task(timed.profile, "root").samples


def test_a_child_stands_under_a_host_that_is_running():
    async def host():
        async with asyncio.TaskGroup() as group:
            child = group.create_task(park(), name="leaf")
            await asyncio.sleep(0)
            with timed:
                burn_ticks(timed.recording)
            child.cancel()

    def observe():
        asyncio.run(host())

    timed = Timed()
    observe()

    assert chains(of_task(timed.profile, "leaf")) == {("host", "park")}
    timed.check_lasts_throughout(of_task(timed.profile, "leaf"))


def test_a_route_stands_under_starlettes_middleware_which_has_no_wait_beside_it():
    async def route(request):
        await asyncio.gather(spawn(park()), spawn(park()))

    async def audit(request, call_next):
        return await call_next(request)

    async def visit():
        middleware = [Middleware(BaseHTTPMiddleware, dispatch=audit)] * 2
        app = Starlette(routes=[Route("/", route)], middleware=middleware)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            await client.get("http://in-process/")

    timed = observe(visit())

    waits = timed.profile.filter(function=visit.__qualname__)
    assert chains(waits) == {("visit", "audit", "audit", "route", "park")}
    timed.check_lasts_throughout(waits, copies=2)


@pytest.mark.parametrize(
    "way", [lambda task: task, asyncio.gather, lambda task: asyncio.wait([task])]
)
@pytest.mark.parametrize("length", [2, 5])
def test_each_task_of_a_cycle_has_its_time_under_whoever_awaits_it(length, way):
    async def member(number):
        await asyncio.sleep(0)
        await way(tasks[(number + 1) % length])

    async def outsider():
        await let_tasks_run()  # so that it is not the first to wait
        await tasks[0]

    def observe():
        loop.run_until_complete(let_tasks_run())
        loop.run_until_complete(let_tasks_run())
        loop.run_until_complete(record_a_while())

    async def record_a_while():
        with timed:
            burn_ticks(timed.recording)

    loop, timed = asyncio.new_event_loop(), Timed()
    tasks = [loop.create_task(member(n), name=f"member {n}") for n in range(length)]
    waiting = loop.create_task(outsider())
    try:
        observe()
    finally:
        for task in [*tasks, waiting]:
            task._log_destroy_pending = False  # a cycle cannot be cancelled
        loop.close()

    for number in range(length):
        own = of_task(timed.profile, f"member {number}")
        assert chains(own) == {("member",) if number else ("outsider", "member")}
        timed.check_lasts_throughout(own)
    timed.check_lasts_throughout(timed.profile.filter(awaiting=True), copies=length)


@pytest.mark.parametrize("way", [asyncio.shield, lambda task: asyncio.wait([task])])
def test_a_parent_that_gave_up_waiting_is_no_parent(way):
    async def gives_up():
        child = spawn(park())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                await way(child)
        await park()

    timed = observe(gives_up())

    assert chains(of_task(timed.profile, "leaf")) == {("park",)}
    timed.check_lasts_throughout(of_task(timed.profile, "root"))


def markers(profile):
    return {tuple(f.name for f in s.frames if f.file == "<task>") for s in profile.samples}


@pytest.mark.parametrize("task_markers", [False, True])
def test_a_task_with_several_parents_is_counted_once_under_the_first(task_markers):
    shared = []

    async def first():
        shared.append(spawn(park()))
        await shared[0]

    async def second():
        await asyncio.gather(shared[0])

    async def third():
        await asyncio.wait(shared)

    timed = observe(first(), second(), third(), task_markers=task_markers)

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {("first", "park")}
    assert markers(leaf) == {("root", "leaf (3 parents)") if task_markers else ()}
    timed.check_lasts_throughout(leaf)


def test_a_marker_stands_at_the_root_of_each_tasks_frames():
    leaf = of_task(observe(by_await(park()), task_markers=True).profile, "leaf")

    assert {tuple(short_names(s)[-4:]) for s in leaf.samples} == {
        ("root", "by_await", "leaf", "park")
    }


def test_tasks_that_await_each_other_appear_once_each():
    tasks = {}

    async def ping():
        tasks["ping"] = asyncio.current_task()
        await asyncio.sleep(0)
        await asyncio.wait([tasks["pong"], spawn(park())])

    async def pong():
        tasks["pong"] = asyncio.current_task()
        await asyncio.wait([tasks["ping"]])

    timed = observe(ping(), pong())

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {("pong", "ping", "park")}
    timed.check_lasts_throughout(leaf)


def test_too_many_ancestors_are_cut_and_marked():
    async def descend(depth):
        await (spawn(descend(depth - 1), "inner") if depth else spawn(park()))

    timed = observe(descend(70))

    leaf = of_task(timed.profile, "leaf")
    assert chains(leaf) == {("<overflow>", *["descend"] * 64, "park")}
    timed.check_lasts_throughout(leaf)


async def stream():
    await park()
    yield


async def stream_with_cleanup():
    try:
        yield
    finally:
        await park()


async def through_async_for():
    async for _ in stream():
        pass


async def through_anext_with_default():
    await anext(stream(), None)


async def through_aclose():
    generator = stream_with_cleanup()
    await anext(generator)
    await generator.aclose()


async def through_context_manager():
    async with contextlib.asynccontextmanager(stream)():
        pass


class Awaitable:
    def __await__(self):
        return park().__await__()


async def through_an_awaitable():
    await Awaitable()


@types.coroutine
def old_style():
    yield from park()


async def through_a_generator():
    await old_style()


@pytest.mark.parametrize(
    ("root", "between"),
    [
        (through_async_for, ["stream"]),
        (through_anext_with_default, ["stream"]),
        (through_aclose, ["stream_with_cleanup"]),
        (through_context_manager, ["stream"]),
        (through_an_awaitable, []),
        (through_a_generator, ["old_style"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_chain_goes_through_every_kind_of_awaitable(root, between):
    timed = observe(root())

    own = of_task(timed.profile, "root")
    assert chains(own) == {(root.__name__, *between, "park")}
    timed.check_lasts_throughout(own)


def test_a_running_async_generator_stands_under_its_consumer(ddprof):
    async def produce():
        await asyncio.sleep(0)
        yield burn_ticks(ddprof)

    async def consume():
        return [item async for item in produce()]

    def observe():
        asyncio.run(by_await(consume()))

    observe()

    stacks = chains(ddprof.stop().filter(function="burn_ticks"))
    assert {tuple(name for name in stack if name != "<listcomp>") for stack in stacks} == {
        ("by_await", "consume", "produce")
    }


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are new in 3.12")
def test_an_eager_task_owns_its_first_step_and_its_later_ones():
    def first_step():
        burn_ticks(recording)

    def later_step():
        burn_ticks(recording)

    async def eager():
        first_step()
        await asyncio.sleep(0)
        later_step()

    async def creator():
        await asyncio.Task(eager(), loop=asyncio.get_running_loop(), name="leaf", eager_start=True)

    def observe():
        asyncio.run(creator())

    with record() as recording:
        observe()

    first, later = (
        recording.profile.filter(function=step.__qualname__) for step in (first_step, later_step)
    )
    assert label_values(first, "task name") == label_values(later, "task name") == {"leaf"}
    assert chains(first) <= {("eager", "first_step"), ("creator", "eager", "first_step")}
    assert chains(later) == {("creator", "eager", "later_step")}
    # A task does await while a busy machine holds the loop up outside these two steps.
    in_loop = recording.profile.filter(function="BaseEventLoop.run_forever", awaiting=False)
    outside = wall(in_loop) - wall(first) - wall(later)
    assert wall(recording.profile.filter(awaiting=True)) - outside < 0.2 * wall(first)
