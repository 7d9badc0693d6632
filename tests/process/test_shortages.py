"""A system call that fails for a passing reason decides nothing for good."""

import os
import textwrap
from pathlib import Path

import pytest
import seccomp
from libraries import build_library
from support import WITH_HELPERS, run_code

pytestmark = pytest.mark.skipif(not seccomp.NUMBERS, reason="no call numbers for this machine")

OPENING = """
import asyncio, contextlib, ctypes, os, signal, sys, threading
from errno import EACCES, EAGAIN, EMFILE, ENOMEM
from ddprof_native import labels, record
from sampling import burn_seen, cpu, idle, inside, of_task, of_thread, running, stats
from sampling import after_ticks, wait_ticks, wait_until_idle
from seccomp import refuse
from support import until, wait_until
signal.alarm(30)

def variable(name, kind=ctypes.c_int):
    return kind.in_dll(ctypes.CDLL(None), name)

@contextlib.contextmanager
def failing(at=0, **errors):
    variable("failing_address", ctypes.c_size_t).value = at
    before = variable("failed_calls").value
    for name, error in errors.items():
        variable(f"{name}_error").value = error
    yield
    wait_until(lambda: variable("failed_calls").value > before)
    for name in errors:
        variable(f"{name}_error").value = 0

def begin(**settings):
    recording = record(**settings).__enter__()
    wait_ticks(recording, 5)
    return recording

def fork():
    os.wait() if os.fork() else os._exit(0)

def after(recording):
    return burn_seen(recording, 0.2)

def check_sampled(recording):
    # A budget may have lowered the rate, and a few samples would leave the share to chance.
    used = sum(after(recording) for _ in until(after_ticks(recording, 40)))
    found = cpu(inside(recording.stop(), after))
    assert found > 0.8 * used, (found, used, stats(recording))

def mem_descriptors():
    found = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found += [int(fd)] * os.readlink(f"/proc/self/fd/{fd}").endswith("/mem")
    return found

def wait_for_vm_calls():
    '''Those of a probe's child are not counted here.'''
    before = variable("vm_calls").value
    wait_until(lambda: variable("vm_calls").value > before + 20)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    library = build_library(Path(__file__).with_name("shortages.c"), tmp_path_factory.mktemp("c"))
    env = WITH_HELPERS | {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}"}

    def run(source):
        assert run_code(OPENING + textwrap.dedent(source), env=env).stderr == ""

    return run


@pytest.mark.interpreter
def test_a_thread_outlives_failed_reads(run):
    run("""
        recording = begin()
        with failing(read=ENOMEM):
            wait_ticks(recording, 10)
        assert stats(recording)["unreadable"] >= 5
        check_sampled(recording)
    """)


@pytest.mark.interpreter
def test_a_thread_that_starts_and_falls_asleep_while_reads_fail_is_found(run):
    run("""
        recording, stack = begin(), contextlib.ExitStack()
        with stack:
            with failing(read=ENOMEM):
                [thread] = stack.enter_context(running(idle, name="late"))
                wait_ticks(recording, 5)
            wait_ticks(recording, 10)
            found = of_thread(recording.stop(), thread)
        assert {sample.labels["thread name"] for sample in found.samples} == {"late"}
        assert inside(found, idle).total("wall-samples") >= 5
    """)


@pytest.mark.interpreter
def test_a_thread_never_goes_by_a_default_name_because_a_read_failed(run):
    run("""
        name = "-".join(["a long name"] * 10)
        recording, stack = begin(), contextlib.ExitStack()
        with stack:
            with failing(read=ENOMEM, at=id(name) + 120):
                [thread] = stack.enter_context(running(idle, name=name))
                wait_ticks(recording, 5)
            wait_ticks(recording, 10)
            found = of_thread(recording.stop(), thread)
        assert {sample.labels["thread name"] for sample in found.samples} == {name}
    """)


@pytest.mark.interpreter
def test_code_is_not_cached_without_its_module(run):
    run("""
        module = {"__name__": "".join(["ele", "phant"] * 20)}
        exec("def work(call, *arguments): call(*arguments)", module)
        recording = begin()
        with failing(read=ENOMEM, at=id(module["__name__"]) + 180):
            module["work"](wait_ticks, recording, 5)
        module["work"](wait_ticks, recording, 5)
        frames = [frame for sample in recording.stop().samples for frame in sample.frames]
        assert {frame.module for frame in frames if frame.name == "work"} == {module["__name__"]}
    """)


@pytest.mark.interpreter
@pytest.mark.parametrize("address", ["0", "id(task) + 16", "id(task.get_coro()) + 16", "state"])
def test_a_task_of_a_sleeping_loop_outlives_failed_reads(address, run):
    """The loop takes one step while reads fail, and none after that."""
    run(f"""
        async def sleeper(): await asyncio.Event().wait()
        loop = asyncio.new_event_loop()
        task = loop.create_task(sleeper(), name="sleeper")
        state = id(task) + 88
        threading.Thread(target=loop.run_forever, daemon=True).start()
        recording = begin()
        with failing(read=ENOMEM, at={address}):
            loop.call_soon_threadsafe(int)
            wait_ticks(recording, 5)
        wait_ticks(recording, 40)
        ticks = stats(recording)["ticks"]
        found = inside(of_task(recording.stop(), "sleeper"), sleeper)
        assert found.total("wall-samples") > 0.9 * ticks
        os._exit(0)
    """)


# Its CPU is seen at a few ticks, and a shortage of cores then shifts it between the two phases.
@pytest.mark.timing
@pytest.mark.parametrize("action", ["os.close(fd)", "os.dup2(zeros, fd)", "os.dup2(pipe, fd)"])
def test_threads_outlive_the_loss_of_the_descriptor_in_mid_tick(action, run):
    run(f"""
        refuse("EPERM")
        zeros, (pipe, _) = os.open("/dev/zero", os.O_RDONLY), os.pipe()
        def doze(done):
            while not done.wait(0.0005): pass
        with running(*[doze] * 8) as threads:
            recording = begin(rate=1000, max_overhead=1)
            for _ in range(300):
                for fd in mem_descriptors():
                    with contextlib.suppress(OSError):
                        {action}
                time.sleep(0.0007)
            wait_ticks(recording, 5)
            check_sampled(recording)
            ticks = stats(recording)["ticks"]
        for thread in threads:
            assert of_thread(recording.profile, thread).total("wall-samples") > 0.9 * ticks
    """)


def test_sampling_resumes_once_a_descriptor_can_be_had(run):
    run("""
        refuse("EPERM")
        recording = begin()
        with failing(mem=EMFILE):
            os.close(*mem_descriptors())
        check_sampled(recording)
    """)


CANNOT_ASK = ["clone=ENOMEM", "clone=EAGAIN", "shared_mmap=ENOMEM", "status=EMFILE, clone=EAGAIN"]


@pytest.mark.parametrize("errors", CANNOT_ASK)
def test_a_reader_that_could_not_ask_at_the_start_moves_up(errors, run):
    run(f"""
        refuse("kill", [])
        with failing({errors}):
            recording = begin(memory=True)
            assert variable("vm_calls").value == 0
        wait_for_vm_calls()
        assert mem_descriptors() == []
        opens = variable("mem_opens").value
        exec("def fresh(): bytes(32 << 20)"); fresh()
        assert variable("mem_opens").value == opens
        check_sampled(recording)
    """)


@pytest.mark.parametrize("errors", CANNOT_ASK)
def test_sampling_outlives_a_fork_at_which_nothing_works(errors, run):
    run(f"""
        recording = begin()
        refuse("kill", [])
        with failing({errors}, mem=EACCES):
            fork()
            wait_ticks(recording, 5)
        wait_for_vm_calls()
        check_sampled(recording)
    """)


@pytest.mark.parametrize("errors", [*CANNOT_ASK, "status=EMFILE"])
def test_a_filter_that_came_while_we_could_not_ask_kills_nobody(errors, run):
    run(f"""
        refuse("kill", [])
        with failing(status=EMFILE):
            recording = begin(memory=True)
        refuse("kill")
        with failing({errors}):
            fork()
            exec("def fresh(): bytes(32 << 20)"); fresh()
            wait_ticks(recording, 10)
        wait_ticks(recording, 40)
        check_sampled(recording)
    """)


def test_a_question_that_keeps_failing_is_asked_ever_more_seldom(run):
    run("""
        refuse("kill", [])
        with failing(clone=ENOMEM):
            recording = begin()
            before, start = variable("clones").value, time.monotonic()
            wait_ticks(recording, 100)
            assert 0 < variable("clones").value - before < 6 + time.monotonic() - start
        check_sampled(recording)
    """)
