"""A recorder with an output file, which it keeps current with checkpoints of its one window."""

import asyncio
import os
import threading
import time

import pytest
from support import burn, run, run_code, until, wait_until

from ddprof_native import Profile
from ddprof_native._runtime import recorders

BAD_DISK = """
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
int rename(const char *from, const char *to)
{
    while (access("hung", F_OK) == 0) {
        usleep(1000);
    }
    if (unlink("fail once") == 0) {
        errno = ENFILE;
        return -1;
    }
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.pprof"


@pytest.fixture
def recorder(path):
    running = recorders.start(
        rate=1000, max_frames=256, timeline=True, stall_threshold=0.05, output_file=bytes(path)
    )
    yield running
    recorders.stop(running, False)


def test_a_checkpoint_holds_sleeping_threads_and_tasks_up_to_its_end(recorder, path):
    done = threading.Event()
    sleeper = threading.Thread(target=done.wait, name="sleeper")

    def wall(profile, **labels):
        return profile.filter(labels=labels).total("wall-time")

    async def main():
        waiter = asyncio.create_task(asyncio.Event().wait(), name="waiter")
        checkpoints = []
        for _ in until(lambda: len(checkpoints) == 2):
            await asyncio.sleep(0.02)
            recorder.flush()
            checkpoint = Profile.load(path)
            if wall(checkpoint, **{"task name": "waiter"}):
                checkpoints.append(checkpoint)
        waiter.cancel()
        return checkpoints

    sleeper.start()
    try:
        first, second = asyncio.run(main())
    finally:
        done.set()
        sleeper.join()
    between = second._header.duration_ns - first._header.duration_ns
    assert between > 0
    for labels in ({"thread name": "sleeper"}, {"task name": "waiter"}):
        assert wall(second, **labels) - wall(first, **labels) == between


def test_checkpoints_neither_cut_a_stall_nor_count_time_twice(recorder, path):
    def block():
        began = recorder.stats()["ticks"]
        for _ in range(40):
            recorder.flush()
            burn(0.003)
        assert recorder.stats()["ticks"] > began

    async def main():
        block()

    asyncio.run(main())
    recorders.stop(recorder, True)
    profile = Profile.load(path)
    assert {s.labels.get("loop stall") for s in profile.filter(function="burn").samples} == {1}
    ours = profile.filter(labels={"thread id": threading.get_ident()}, awaiting=False)
    assert ours.total("wall-time") == profile._header.duration_ns
    assert os.listdir(path.parent) == [path.name]


def test_the_file_is_written_by_itself_and_is_whole_at_every_moment(recorder, path):
    wait_until(path.exists)
    durations = set()
    for _ in until(lambda: len(durations) == 5):
        durations.add(Profile.load(path)._header.duration_ns)


def test_checkpoints_take_no_ticks_of_their_own(path):
    """Theirs would have no jitter, and at a low rate would lock on to the program's timers."""
    began = time.monotonic()
    slow = recorders.start(rate=10, max_frames=256, timeline=True, output_file=bytes(path))
    try:
        wait_until(lambda: slow.stats()["ticks"] >= 4 and path.exists())
        ticks = slow.stats()["ticks"]
        assert ticks <= (time.monotonic() - began) / 0.05  # no interval is under half a period
    finally:
        recorders.stop(slow, False)


def test_on_a_bad_disk_checkpoints_neither_pile_up_nor_come_back(tmp_path):
    (tmp_path / "disk.c").write_text(BAD_DISK)
    run("cc", "-shared", "-fPIC", "-o", "disk.so", "disk.c", cwd=tmp_path)
    source = """
        import os
        from ddprof_native._runtime import recorders
        open("hung", "w").close()
        open("fail once", "w").close()
        recorder = recorders.start(rate=1000, max_frames=9, timeline=True, output_file=b"out")
        while recorder.stats()["ticks"] < 600:  # time for a dozen checkpoints
            time.sleep(0.01)
        os.unlink("hung")
        recorder.flush()
        print(recorder.stats()["uploads_failed"], recorder.stats()["uploads_dropped"])
        burn_until_sampled()
        recorders.stop(recorder, True)
    """
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'disk.so'}"
    env = {"LD_PRELOAD": preloaded, "PYTHONDONTWRITEBYTECODE": 1}
    assert run_code(source, env=env, cwd=tmp_path).stdout.split() == ["1", "0"]
    profile = Profile.load(tmp_path / "out")
    assert profile.filter(function="burn").samples
    assert not [comment for comment in profile._header.comments if "dropped" in comment]
