"""Every sample of a loop step that outlasts the threshold has `loop stall`, and no other has."""

import asyncio
import contextvars
import ctypes
import itertools
import queue
import sys
import threading
import time

import pytest
import uvloop
from sampling import (
    TICKS,
    after_ticks,
    inside,
    label_values,
    running,
    share,
    sleep_ticks,
    spin,
    wait_ticks,
    wall,
)
from support import TIMEOUT, burn, until, wait_until

from ddprof_native import Profile, Profiler, record

pytestmark = pytest.mark.interpreter

THRESHOLD = 0.04
LONG = 4 * THRESHOLD
LONG_TICKS = int(LONG * 1000)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


def stalls(profile):
    numbers = sorted(label_values(profile, "loop stall") - {None})
    return [profile.filter(labels={"loop stall": number}) for number in numbers]


def profile_of(run, main):
    with record(stall_threshold=THRESHOLD) as recording:
        run(main(recording))
    return recording.profile


def repeat(action):
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        action()


def blocks():
    time.sleep(LONG)


def computes():
    repeat(lambda: burn(0.001))


def waits_for_the_gil():
    hog = threading.Thread(target=ctypes.PyDLL(None).usleep, args=(int(LONG * 1e6),))
    hog.start()
    hog.join()


def enters_contexts():
    def both():
        contextvars.copy_context().run(burn, 0.002)
        burn(0.002)

    repeat(both)


def starts_eager_tasks():
    async def eager():
        burn(0.002)

    repeat(lambda: asyncio.Task(eager(), loop=asyncio.get_running_loop(), eager_start=True))


def check_is_one_stall(part, profile, lasted_ns):
    """`part` is all within one step, which lasted about that long."""
    [number] = label_values(part, "loop stall")
    assert number is not None
    stall = profile.filter(labels={"loop stall": number})
    assert wall(stall) == pytest.approx(lasted_ns, rel=0.35)
    assert "awaiting" not in label_values(stall, "thread state")


@pytest.mark.parametrize("in_task", [True, False], ids=["task", "callback"])
@pytest.mark.parametrize(
    "culprit", [blocks, computes, waits_for_the_gil, enters_contexts, starts_eager_tasks]
)
def test_a_long_step_is_one_stall_with_its_task_stack_and_length(run, culprit, in_task):
    if culprit is starts_eager_tasks and sys.version_info < (3, 12):
        pytest.skip("eager tasks came in 3.12")
    lasted = []

    def timed(recording):
        start = time.monotonic_ns()
        wait_ticks(recording, 2)
        culprit()
        wait_ticks(recording, 2)
        lasted.append(time.monotonic_ns() - start)

    async def request(recording):
        timed(recording)

    async def main(recording):
        await sleep_ticks(recording)  # or uvloop's callback would pass for its idle stack
        if in_task:
            await asyncio.create_task(request(recording), name="request")
        else:
            asyncio.get_running_loop().call_soon(timed, recording)
        await asyncio.sleep(0.01)

    profile = profile_of(run, main)

    if culprit is starts_eager_tasks:  # which have stacks and names of their own
        check_is_one_stall(inside(profile, burn), profile, *lasted)
    else:
        check_is_one_stall(inside(profile, culprit), profile, *lasted)
        assert label_values(inside(profile, culprit), "task name") == {
            "request" if in_task else None
        }


def test_a_callback_written_in_c_is_a_stall(run):
    moments, entered, released = [], queue.SimpleQueue(), queue.SimpleQueue()

    def release(recording):
        entered.get(timeout=TIMEOUT)
        wait_ticks(recording, 5)
        blocks()
        wait_ticks(recording, 2)
        released.put(None)

    async def main(recording):
        with running(lambda done: release(recording)):
            await sleep_ticks(recording)
            asyncio.get_running_loop().call_soon(entered.put, None)
            asyncio.get_running_loop().call_soon(released.get, True, TIMEOUT)
            moments.append(time.monotonic_ns())
            await asyncio.sleep(0)
            moments.append(time.monotonic_ns())
            await asyncio.sleep(LONG)

    longest = max(stalls(profile_of(run, main)), key=wall)

    assert wall(longest) == pytest.approx(moments[1] - moments[0], rel=0.35)
    assert label_values(longest, "task name") == {None}


def test_stalls_that_follow_each_other_on_one_line_are_told_apart(run):
    async def main(recording):
        for _ in range(3):
            wait_ticks(recording, LONG_TICKS)
            await asyncio.sleep(0)

    numbers = label_values(inside(profile_of(run, main), wait_ticks), "loop stall")

    assert len(numbers) == 3
    assert None not in numbers


def test_a_long_call_outside_any_loop_is_no_stall(run):
    with record(stall_threshold=THRESHOLD) as recording:
        run(asyncio.sleep(0.01))
        wait_ticks(recording, LONG_TICKS)

    assert label_values(inside(recording.profile, wait_ticks), "loop stall") == {None}


def here(run, main):
    run(main)


def in_a_context(run, main):
    contextvars.copy_context().run(contextvars.copy_context().run, run, main)


def on_another_thread(run, main):
    with running(lambda done: run(main)):
        pass


@pytest.mark.parametrize("where", [here, in_a_context, on_another_thread])
def test_an_idle_loop_is_no_stall(run, where):
    async def main(recording):
        burn(0.005)
        await asyncio.sleep(LONG)

    def is_conclusive():
        """A busy machine can make a true stall of any step, but only outside the sleep. A run with
        so much time outside it that the sleep could hide there is repeated."""
        start = time.monotonic_ns()
        with record(stall_threshold=THRESHOLD) as recording:
            where(run, main(recording))
        not_idle = time.monotonic_ns() - start - LONG * 1e9
        assert sum(map(wall, stalls(recording.profile))) <= not_idle
        return not_idle < LONG * 1e9 / 2 and wall(inside(recording.profile, main)) > 0

    wait_until(is_conclusive)


def check_no_false_stall(run, main, starts):
    """`main` adds to `starts` the moment at which each short step begins, and one after the last.

    A busy machine can make a true stall of any step, or leave too few ticks to show a false one.
    Such a run proves little, so it is repeated.
    """

    def is_conclusive():
        starts.clear()
        work = inside(profile_of(run, main), burn)
        long_steps = sum(b - a > THRESHOLD * 1e9 for a, b in itertools.pairwise(starts))
        assert starts[-1] - starts[0] > 3 * THRESHOLD * 1e9
        assert len(stalls(work)) <= long_steps
        return long_steps == 0 and work.total("wall-samples") >= TICKS

    wait_until(is_conclusive)


@pytest.mark.parametrize("seconds", [0.00005, 0.004])
def test_many_short_steps_of_one_task_are_no_stall(run, seconds):
    starts = []

    async def main(recording):
        for _ in range(int(LONG / seconds)):
            starts.append(time.monotonic_ns())
            burn(seconds)
            await asyncio.sleep(0)
        starts.append(time.monotonic_ns())

    check_no_false_stall(run, main, starts)


@pytest.mark.parametrize("kind", ["chained", "all at once", "all in one context"])
def test_many_short_callbacks_are_no_stall(run, kind):
    starts, count = [], 80

    def callback(done):
        starts.append(time.monotonic_ns())
        burn(LONG / count)
        if len(starts) == count:
            done.set_result(None)
        elif kind == "chained":
            done.get_loop().call_soon(callback, done)

    async def main(recording):
        await sleep_ticks(recording)  # or uvloop's callbacks would pass for its idle stack
        done = asyncio.Future()
        context = contextvars.Context() if kind == "all in one context" else None
        for _ in range(1 if kind == "chained" else count):
            done.get_loop().call_soon(callback, done, context=context)
        await done
        starts.append(time.monotonic_ns())

    check_no_false_stall(run, main, starts)


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a GIL")
def test_a_step_that_a_busy_thread_keeps_from_the_gil_shows_why(run):
    def give_up_the_gil(recording):
        for _ in until(after_ticks(recording, LONG_TICKS)):
            time.sleep(0)

    async def main(recording):
        give_up_the_gil(recording)

    with running(spin):
        stalled = inside(profile_of(run, main), give_up_the_gil)

    assert len(stalls(stalled)) == 1
    assert share(stalled, lambda s: s.labels["thread state"] == "gil-wait", "wall-samples") > 0.3


def test_each_recording_has_its_own_threshold():
    async def main(recording):
        blocks()

    with record(stall_threshold=TIMEOUT) as lenient:
        strict = profile_of(asyncio.run, main)

    assert stalls(strict)
    assert label_values(inside(lenient.profile, blocks), "loop stall") == {None}


def test_a_stall_keeps_its_number_in_the_next_window(tmp_path):
    async def main(profiler):
        blocks()
        profiler.flush()
        blocks()

    with Profiler(output_prefix=str(tmp_path / "p"), stall_threshold=THRESHOLD) as profiler:
        asyncio.run(main(profiler))

    first, second = (inside(Profile.load(path), blocks) for path in sorted(tmp_path.iterdir()))
    assert label_values(first, "loop stall") == label_values(second, "loop stall") != {None}
