"""The test stops its child's sampler in mid-tick with ptrace, and the program carries on."""

import contextlib
import ctypes
import os
import time
from pathlib import Path

import pytest
import seccomp
from processes import started_code, switched_on
from support import WITH_HELPERS, until, wait_until

PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 24, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000

PROGRAM = """
    import asyncio, threading
    from concurrent.futures import ThreadPoolExecutor
    from ddprof_native import Profiler, record
    from sampling import burn_ticks
    from support import TIMEOUT
    profiler = Profiler()
    profiler.start()
    print("started")
    input()
    ticks = profiler.stats()["ticks"]

    async def request(pool):
        return await asyncio.get_running_loop().run_in_executor(pool, int)
    async def serve():
        with ThreadPoolExecutor(8) as pool:
            await asyncio.gather(*(request(pool) for _ in range(500)))
    asyncio.run(serve())
    for _ in range(200):
        thread = threading.Thread(target=exec, args=("def f(): pass", {}))
        thread.start()
        thread.join()
    with record() as recording:
        burn_ticks(recording)
    assert recording.profile.filter(function="burn_ticks").samples
    for _ in range(TIMEOUT + 1):  # at a second each, these would outlast the test's timeout
        os.waitpid(os.fork() or os._exit(0), 0)
    profiler.flush()

    assert profiler.stats()["ticks"] == ticks
    print("worked")
    if input() == "carry on":
        while profiler.stats()["ticks"] < ticks + 10:
            time.sleep(0.001)
    profiler.stop()
    print("stopped")
    input()
"""


def ptrace(request, tid):
    return ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (request, tid, 0, 0)))


@contextlib.contextmanager
def frozen_sampler(process):
    """Stops it as it enters or leaves a read of the interpreter's memory."""
    tasks = Path(f"/proc/{process.pid}/task")
    [task] = wait_until(
        lambda: [t for t in tasks.iterdir() if (t / "comm").read_text() == "ddprof-sampler\n"]
    )
    tid = int(task.name)
    if not seccomp.NUMBERS or ptrace(PTRACE_SEIZE, tid) != 0:
        pytest.skip("this machine does not let a process trace its child")
    reads = {str(seccomp.NUMBERS[call]) for call in seccomp.VM_CALLS}
    try:
        assert ptrace(PTRACE_INTERRUPT, tid) == 0
        os.waitpid(tid, WAIT_FOR_THREADS)
        for _ in until(lambda: (task / "syscall").read_text().split()[0] in reads):
            assert ptrace(PTRACE_SYSCALL, tid) == 0
            os.waitpid(tid, WAIT_FOR_THREADS)
        yield
    finally:
        if ptrace(PTRACE_DETACH, tid) != 0:  # it has died, and only its tracer can reap it
            os.waitpid(tid, WAIT_FOR_THREADS)


def say(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip() or process.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize("thaws_before_stop", [True, False])
def test_threads_jobs_forks_and_stop_do_not_wait_for_a_frozen_sampler(
    thaws_before_stop, ddprof_agent
):
    env = switched_on(ddprof_agent.url, upload_timeout="100ms", log_level="error")
    env |= {"DDPROF_NATIVE_ENABLED": "", "PYTHONWARNINGS": "ignore::DeprecationWarning"}
    with started_code(PROGRAM, env=env) as process:
        assert process.stdout.readline() == "started\n"
        with frozen_sampler(process):
            assert say(process, "work") == "worked"
            if not thaws_before_stop:
                assert say(process, "stop") == "stopped"
        if thaws_before_stop:
            assert say(process, "carry on") == "stopped"
        assert (say(process, "exit"), process.wait()) == ("", 0)


def test_a_tick_that_is_held_up_makes_no_stall_of_the_short_step_that_it_then_finds():
    source = """
        import asyncio, select
        from sampling import inside, label_values, wait_ticks
        from ddprof_native import record

        async def step():
            print("stepping")
            wait_ticks(recording, 5)

        with record(stall_threshold=0.2) as recording:
            print("started")
            while not select.select([sys.stdin], [], [], 0)[0]:
                pass
            start = time.monotonic()
            asyncio.run(step())
            was_long = time.monotonic() - start >= 0.2
        print(was_long or label_values(inside(recording.profile, step), "loop stall") == {None})
    """
    with started_code(source, env=WITH_HELPERS) as process:
        assert process.stdout.readline() == "started\n"
        with frozen_sampler(process):
            time.sleep(0.2)
            assert say(process, "step") == "stepping"
        assert process.communicate() == ("True\n", "")


@pytest.mark.slow
def test_time_for_which_only_the_sampler_is_frozen_is_charged():
    source = """
        from ddprof_native import record
        from sampling import inside, wall
        def work():
            burn(0.8)
            print("worked")
            input()
            burn_until_sampled(0.001)
        with record() as recording:
            print("started")
            input()
            work()
        print(wall(inside(recording.profile, work)) / 0.8e9)
    """
    with started_code(source, env=WITH_HELPERS) as process:
        assert process.stdout.readline() == "started\n"
        with frozen_sampler(process):
            assert say(process, "") == "worked"
        assert float(say(process, "")) > 0.9
