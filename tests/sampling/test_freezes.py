"""Time for which the whole process is frozen goes to no stack. Any other delay is still charged."""

import os
import signal
import time
from pathlib import Path

import pytest
from processes import started_code
from sampling import MS, Timed, idle, inside, label_values, running, wait_ticks, wall
from support import WITH_HELPERS, run_code

from ddprof_native import Profile

pytestmark = [pytest.mark.slow, pytest.mark.timing]

FREEZE_NS = 1500 * MS

# A thread, a task and a step of a loop are all in the middle of something when the freeze comes.
PROGRAM = """
    import asyncio, threading
    from ddprof_native import Profiler

    def in_thread():
        threading.Event().wait()

    async def in_task():
        await asyncio.Event().wait()

    def in_step():
        print("ready")
        input()
        burn_until_sampled(0.001)

    async def main():
        task = asyncio.create_task(in_task())
        await asyncio.sleep(0.2)
        before()
        await asyncio.sleep(0)
        in_step()
        await asyncio.sleep(0)
        after()
        profiler.stop()

    threading.Thread(target=in_thread, daemon=True).start()
    profiler = Profiler(output_prefix={prefix!r}, stall_threshold=1, **{settings})
    start = time.monotonic_ns()
    profiler.start()
    asyncio.run(main())
    print(time.monotonic_ns() - start)
"""


def timestamps(profile):
    return label_values(profile, "end_timestamp_ns") - {None}


@pytest.mark.parametrize(
    "settings", [{}, {"timeline": False}, {"upload_interval": 1}], ids=["usual", "summed", "closes"]
)
def test_a_freeze_is_charged_to_no_thread_task_or_stall(tmp_path, settings):
    source = PROGRAM.format(prefix=str(tmp_path / "p"), settings=settings)
    with started_code(source, env=WITH_HELPERS) as process:
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.03)
        process.send_signal(signal.SIGSTOP)
        frozen_at = time.time_ns()
        time.sleep(FREEZE_NS / 1e9)
        thawed_at = time.time_ns()
        process.send_signal(signal.SIGCONT)
        ran_ns = int(process.communicate("\n")[0]) - (thawed_at - frozen_at)

    profile = Profile.load(tmp_path)
    for function in ("in_thread", "in_task"):
        assert 150 * MS < wall(profile.filter(function=function)) < ran_ns + FREEZE_NS / 5
    assert 0 < wall(profile.filter(function="in_step")) < FREEZE_NS / 3
    assert not any("loop stall" in sample.labels for sample in profile.samples)

    if settings.get("timeline", True):
        middle = (frozen_at + thawed_at) // 2
        assert max(timestamps(profile.filter(function="before"))) < middle
        assert min(timestamps(profile.filter(function="after"))) > middle
        ends = timestamps(profile.filter(function="in_thread"))
        assert min(ends) < middle < max(ends)
        for file in tmp_path.iterdir():
            window = Profile.load(file)
            start, duration = window._header.start_ns, window._header.duration_ns
            ends = timestamps(window)
            assert start <= min(ends) <= max(ends) <= start + duration


def sampler_id():
    tasks = Path("/proc/self/task").iterdir()
    [task] = (each for each in tasks if (each / "comm").read_text() == "ddprof-sampler\n")
    return int(task.name)


def test_time_for_which_the_sampler_only_lacks_a_core_is_charged():
    core = max(os.sched_getaffinity(0))
    rival = f"""
        import os
        os.sched_setaffinity(0, [{core}])
        try:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        except PermissionError:
            print("refused")
        else:
            burn(0.8)
    """
    with running(idle), Timed() as timed:
        wait_ticks(timed.recording, 3)
        os.sched_setaffinity(sampler_id(), [core])
        if run_code(rival).stdout:
            pytest.skip("this user may not take a core from others")
    timed.check_lasts_throughout(inside(timed.profile, idle))
