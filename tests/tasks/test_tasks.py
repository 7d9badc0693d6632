"""Every task of every loop is found, and its time is counted once."""

import asyncio
import collections
import contextlib
import gc
import random
import sys
import threading
import time

import pytest
import uvloop
from sampling import (
    Timed,
    after_ticks,
    burn_seen,
    burn_ticks,
    cpu,
    inside,
    label_values,
    of_task,
    of_thread,
    share,
    short_names,
    sleep_ticks,
    stats,
    wait_ticks,
    wall,
)
from support import TIMEOUT, burn

from ddprof_native import Profile, Profiler, record

pytestmark = pytest.mark.interpreter


def run_eagerly(main):
    with asyncio.Runner() as runner:
        runner.get_loop().set_task_factory(asyncio.eager_task_factory)
        return runner.run(main)


LOOPS = pytest.mark.parametrize(
    "run",
    [asyncio.run, uvloop.run, *([run_eagerly] if sys.version_info >= (3, 12) else [])],
    ids=lambda run: f"{run.__module__}.{run.__name__}",
)


async def park():
    await asyncio.Event().wait()


async def parked(name):
    task = asyncio.create_task(park(), name=name)
    await asyncio.sleep(0)
    return task


@contextlib.contextmanager
def loop_on_a_thread(factory=asyncio.new_event_loop):
    """Yields the thread, and a function that runs a coroutine there."""

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(TIMEOUT)

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(stop.wait())

    loop, stop = factory(), asyncio.Event()
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield thread, call
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(TIMEOUT)


def test_loops_that_were_asleep_at_the_start_keep_their_tasks_on_their_own_threads():
    factories = [asyncio.new_event_loop, uvloop.new_event_loop, asyncio.new_event_loop]
    with contextlib.ExitStack() as stack:
        loops = [stack.enter_context(loop_on_a_thread(factory)) for factory in factories]
        tasks = {thread: call(parked(f"on {thread.name}")) for thread, call in loops}
        with Timed() as timed:
            wait_ticks(timed.recording, 150)

    for thread, task in tasks.items():
        own = of_task(timed.profile, task.get_name())
        assert label_values(own, "task id") == {id(task)}
        assert label_values(own, "thread name") == {thread.name}
        assert all("serve" in short_names(sample) for sample in own.samples)
        timed.check_lasts_throughout(own)
        timed.check_lasts_throughout(of_thread(timed.profile, thread))


def test_a_task_made_by_a_thread_that_has_ended_belongs_to_the_loops_thread():
    loop, tasks = asyncio.new_event_loop(), []
    maker = threading.Thread(target=lambda: tasks.append(loop.create_task(park(), name="adopted")))
    maker.start()
    maker.join()
    with loop_on_a_thread(lambda: loop) as (thread, call):
        call(asyncio.sleep(0))
        with Timed() as timed:
            wait_ticks(timed.recording)

    own = of_task(timed.profile, "adopted")
    assert label_values(own, "thread name") == {thread.name}
    timed.check_lasts_throughout(own)


def test_a_task_made_by_a_living_thread_belongs_to_the_loops_thread():
    loop = asyncio.new_event_loop()
    task = loop.create_task(park(), name="adopted")
    with loop_on_a_thread(lambda: loop) as (thread, call):
        call(asyncio.sleep(0))
        with Timed() as timed:
            wait_ticks(timed.recording)

    own = timed.profile.filter(labels={"task id": id(task)})
    assert label_values(own, "thread name") == {thread.name}
    timed.check_lasts_throughout(own)


def test_finished_tasks_and_those_of_a_stopped_loop_take_no_time():
    async def main():
        finished = asyncio.create_task(asyncio.sleep(0), name="finished")
        await finished
        waiting = await parked("waiting")
        with Timed() as timed:
            burn_ticks(timed.recording)
        return timed.profile, waiting

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as stopped:
        stopped.run(parked("stopped"))
        profile, _ = asyncio.run(main())

    assert label_values(profile.filter(awaiting=True), "task name") == {"waiting"}


@LOOPS
def test_a_tasks_time_is_divided_as_its_life_was(ddprof, run):
    spent = {}

    async def first_wait():
        await asyncio.sleep(0.1)
        await sleep_ticks(ddprof, 2)

    async def work():
        burn_seen(ddprof, 0.1)

    async def second_wait():
        await asyncio.sleep(0.2)
        await sleep_ticks(ddprof, 2)

    async def request():
        for phase in (first_wait, work, second_wait):
            start = time.monotonic_ns()
            await phase()
            spent[phase] = time.monotonic_ns() - start

    async def main():
        await sleep_ticks(ddprof, 2)
        await asyncio.create_task(request())

    run(main())

    own = inside(ddprof.stop(), request)
    assert wall(own) == pytest.approx(sum(spent.values()), rel=0.05)
    for phase, length in spent.items():
        assert wall(inside(own, phase)) == pytest.approx(length, abs=0.05 * wall(own))
    assert cpu(own.filter(awaiting=True)) == 0


def test_a_task_shows_its_default_name_and_then_its_new_one(ddprof):
    async def main():
        task = await parked(None)
        burn_ticks(ddprof)
        default = task.get_name()
        task.set_name("Überweisung 💶")
        await asyncio.sleep(0)
        burn_ticks(ddprof)
        return default

    default = asyncio.run(main())

    assert label_values(inside(ddprof.stop(), park), "task name") == {default, "Überweisung 💶"}


def test_a_loop_callback_belongs_to_no_task(ddprof):
    async def main():
        asyncio.get_running_loop().call_soon(burn_ticks, ddprof)
        await asyncio.sleep(0)

    asyncio.run(main())

    callback = inside(ddprof.stop(), burn_ticks)
    assert label_values(callback, "task id") == {None}
    assert not inside(callback, main).samples


@LOOPS
def test_tasks_that_switch_quickly_have_their_own_frames_once(run):
    async def red():
        while not done():
            sum(range(2000))
            await asyncio.sleep(0)

    async def blue():
        while not done():
            sum(range(2000))
            await asyncio.sleep(0)

    async def main():
        nonlocal done
        tasks = [asyncio.create_task(f(), name=f.__name__) for f in (red, blue)]
        with timed:
            done = after_ticks(timed.recording, 300)
            await asyncio.gather(*tasks)

    def done():
        return False

    timed = Timed()
    run(main())

    for name, other in ("red", "blue"), ("blue", "red"):
        own = of_task(timed.profile, name)
        assert 0.9 * timed.least_ns <= wall(own) <= timed.most_ns
        # A task that was stepping at its last visit, and has ended by the next, is unreadable.
        assert share(own, lambda s: short_names(s) == ["<unreadable>"], "wall-samples") < 0.05
        for stack in map(short_names, own.samples):
            assert stack == ["<unreadable>"] or (stack.count(name), stack.count(other)) == (1, 0)
            assert stack.count("main") <= 1, stack
    timed.check_lasts_throughout(of_thread(timed.profile, threading.main_thread()))


async def churn_until(done):
    choices = random.Random(1)

    async def child():
        await asyncio.sleep(choices.choice([0, 0.001, 0.01]))

    async def churn():
        while not done():
            tasks = [asyncio.create_task(child()) for _ in range(20)]
            await asyncio.sleep(0)
            for task in choices.sample(tasks, 8):
                task.cancel()
            await asyncio.wait(tasks)

    await asyncio.gather(*(churn() for _ in range(4)))


def test_tasks_that_are_older_than_the_recording_do_not_stand_for_new_ones():
    async def main():
        steady = [await parked("steady") for _ in range(10)]
        for _ in range(30):  # each has one first tick, at which all are new to the sampler
            with Timed() as timed:
                await churn_until(after_ticks(timed.recording, 8))
            assert label_values(inside(timed.profile, park), "task id") == set(map(id, steady))

    asyncio.run(main())


@LOOPS
def test_under_churn_no_task_has_more_time_than_has_passed(run):
    async def main():
        steady = [await parked("steady") for _ in range(10)]
        with Timed() as timed:
            await churn_until(after_ticks(timed.recording, 300))
        return timed, steady

    timed, steady = run(main())

    by_task = collections.Counter()
    for sample in timed.profile.samples:
        if "task id" in sample.labels:
            by_task[sample.labels["task id"]] += sample.values["wall-time"]
    assert len(by_task) > 30
    assert max(by_task.values()) <= timed.most_ns
    timed.check_lasts_throughout(inside(timed.profile, park), copies=len(steady))


def test_a_suspended_task_is_in_every_window_once(tmp_path):
    async def main():
        task = await parked("steady")
        with Profiler(output_prefix=tmp_path / "p") as profiler:
            for _ in range(3):
                await asyncio.sleep(0.03)
                profiler.flush()
        return task

    asyncio.run(main())

    windows = [Profile.load(path) for path in tmp_path.glob("p.*")]
    assert len(windows) == 4
    for window in windows:
        elapsed = wall(of_thread(window, threading.main_thread()))
        assert wall(of_task(window, "steady")) == pytest.approx(elapsed, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("count", [10_000, 50_000])
def test_many_sleeping_tasks_keep_their_totals_and_do_not_hide_a_busy_one(count):
    async def common(release):
        await release

    async def rare(release):
        await release

    async def busy():
        for _ in range(300):
            burn(0.001)
            await asyncio.sleep(0)

    async def main():
        futures = [asyncio.Future() for _ in range(count)]
        tasks = [
            asyncio.create_task((common if n % 10 else rare)(future))
            for n, future in enumerate(futures)
        ]
        await asyncio.sleep(0)
        with Timed(rate=200) as timed:
            start = time.thread_time_ns()
            await asyncio.create_task(busy(), name="busy")
            used = time.thread_time_ns() - start
        for future in futures:
            future.set_result(None)
        await tasks[-1]
        return timed, used

    gc.disable()  # or most of the test's time would go to collections
    try:
        timed, used = asyncio.run(main())
    finally:
        gc.enable()

    profile = timed.profile
    elapsed = wall(of_thread(profile, threading.main_thread()))
    commons, rares = (wall(inside(profile, kind)) / elapsed for kind in (common, rare))
    assert commons + rares == pytest.approx(count, rel=0.02)
    # A task has its own time once it has been read. Until then a random few stand for it, and
    # those are over a thousand in all.
    estimated = inside(profile, common).samples
    unread = sum(s.values["wall-time"] for s in estimated if "task id" not in s.labels) / elapsed
    standard_error = unread * (0.1 * 0.9 / 1000) ** 0.5
    assert rares == pytest.approx(0.1 * count, abs=0.002 * count + 5 * standard_error)
    assert cpu(of_task(profile, "busy")) > 0.8 * used
    assert len(profile.samples) < 2 * count + 3 * stats(timed.recording)["ticks"]


def test_a_wait_lies_on_the_timeline_before_the_step_that_follows_it():
    async def waits(event):
        await event.wait()

    async def works(recording, event):
        await waits(event)
        wait_ticks(recording)

    async def main(recording):
        event = asyncio.Event()
        task = asyncio.create_task(works(recording, event))
        await sleep_ticks(recording, 10)
        event.set()
        await task

    with record() as recording:
        asyncio.run(main(recording))

    def ends(profile):
        return [sample.labels.get("end_timestamp_ns", 0) for sample in profile.samples]

    own = inside(recording.profile, works)
    assert 0 < max(ends(inside(own, waits))) < max(ends(own.filter(function="wait_ticks")))
