"""The CPU timers harm no program, and give way to one that has a use for their signal.

Each program first shows that its timers fire, or a test could pass for want of any signal.
"""

import ctypes
import os
import shutil
import signal
import sys
import textwrap
from pathlib import Path

import pytest
import seccomp
from libraries import build_library
from oracles.go_pprof import GO
from processes import started
from sampling import cpu
from support import HELPERS, IS_MUSL, IS_SANITIZED, messages, run, run_python

from ddprof_native import Profile

HERE = Path(__file__).resolve().parent
# An inherited path names the build under test, such as the sanitized one.
ENV = {"PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(HELPERS))))}

OPENING = """
import ctypes, functools, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGURG
import ddprof_native
from sampling import burn_ticks, cpu, inside, names
from support import burn, until, wait_until
from timers import *
import seccomp

# At a rate above the kernel's tick, a thread would get its timer late.
SAMPLING = {"rate": 100, "max_overhead": 0}
record = functools.partial(ddprof_native.record, **SAMPLING)
"""

IS_FILTERED = "Seccomp:\t0" not in Path("/proc/self/status").read_text()

HANDLED = "other code handles or ignores SIGURG"
BLOCKED = "the main thread blocks SIGURG, or waits for signals or io_uring"
OTHER_PROFILER = "another profiler has a CPU timer"

CHECKS = """
def in_threads(*functions):
    pools = [ThreadPoolExecutor(1) for _ in functions]  # one pool could reuse a thread
    return [future.result() for future in list(map(ThreadPoolExecutor.submit, pools, functions))]

def show_that_timers_fire():
    with record():
        burn_until_signalled()

def measured_work(recording):
    start = time.thread_time_ns()
    burn(0.15)
    burn_ticks(recording, 5)
    return time.thread_time_ns() - start

def untimed_work(recording):
    burn(0.15)
    return in_threads(lambda: measured_work(recording))[0]  # a thread with no timed past

def check_untimed_cpu(recording, true_ns):
    found = inside(recording.profile, measured_work)
    assert count_signals(found) == 0
    assert 0.8 < cpu(found) / true_ns < 1.2, (cpu(found), true_ns)
"""


@pytest.fixture(scope="module", autouse=True)
def kernel_has_timers():
    if not seccomp.NUMBERS or not Path("/proc/self/timers").exists():
        pytest.skip("the timers cannot be seen here")
    source = "from ddprof_native import _native; print(_native.find_timer_obstacle())"
    obstacle = run_python("-c", source).stdout.strip()
    if "kernel" in obstacle or "sandbox" in obstacle:
        pytest.skip(obstacle)


@pytest.fixture(scope="module")
def neighbours(tmp_path_factory):
    return build_library(HERE / "timer_neighbours.c", tmp_path_factory.mktemp("timers"))


@pytest.fixture(scope="module")
def go_library(tmp_path_factory):
    if IS_MUSL:
        pytest.skip("musl cannot load a library that Go has built")
    if not shutil.which(GO) or run(GO, "env", "CGO_ENABLED").stdout.strip() != "1":
        pytest.skip("there is no Go that can build a C library")
    library = tmp_path_factory.mktemp("go") / "go_library.so"
    command = [GO, "build", "-buildmode=c-shared", "-o", library, HERE / "go_library.go"]
    run(*command, env={"LD_PRELOAD": ""}, timeout=900)
    return library


@pytest.fixture
def program(neighbours):
    def program(source, **constants):
        lines = [OPENING, CHECKS, f"in_c = ctypes.CDLL({str(neighbours)!r})"]
        lines += [f"{name} = {value!r}" for name, value in constants.items()]
        return "\n".join([*lines, textwrap.dedent(source)])

    return program


@pytest.fixture
def check(program):
    """Runs a program whose only output on stderr is the one message that `says` why, if any."""

    def check(source, says=None, **constants):
        result = run_python("-c", program(source, **constants), env=ENV)
        assert result.stderr.splitlines() == messages(result.stderr)
        reasons = [line.rpartition(": ")[2] for line in messages(result.stderr)]
        assert reasons == ([says] if says else [])
        return result

    return check


def test_no_wait_that_c_code_makes_is_interrupted(check, tmp_path):
    check(
        """
        with Waiters(LIBRARY, pairs=2) as waiters:
            with record(rate=KERNEL_HZ) as first, record(rate=KERNEL_HZ) as second:
                for thread in waiters.threads:
                    for _ in until_signalled(thread.native_id, 3):
                        time.sleep(0.005)
                goal = waiters.cpu_seconds() + 2
                wait_until(lambda: waiters.cpu_seconds() > goal)
                assert not any(waiters.interrupted.values()), waiters.interrupted
                assert min(waiters.calls.values()) > 1000
                waiters.interrupt_every_kind()
        assert count_signals(first.profile) + count_signals(second.profile) > KERNEL_HZ
        """,
        LIBRARY=str(build_library(HELPERS / "waits.c", tmp_path)),
    )


def test_with_the_setting_off_there_is_no_handler_and_no_timer(check):
    check("""
        def look():
            burn(0.001)
            assert (urgent_handler(), timers()) == (None, {})

        with record(cpu_timers=False) as recording:
            for _ in range(50):
                look()
            signal.signal(SIGURG, signal.SIG_DFL)  # after which a handler would be put back
            signal.pthread_sigmask(signal.SIG_BLOCK, [SIGURG])  # so that a signal would stay
            true_ns = untimed_work(recording)
            assert not signal.sigpending()
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGURG])
            look()
        check_untimed_cpu(recording, true_ns)
        assert count_signals(recording.profile) == 0

        own = ctypes.c_int(-1)  # the kernel numbers a process's timers in order
        create = map(ctypes.c_long, (seccomp.NUMBERS["timer_create"], time.CLOCK_MONOTONIC, 0))
        libc.syscall(*create, ctypes.byref(own))
        assert own.value == 0
        show_that_timers_fire()
    """)


def test_the_last_stop_leaves_no_handler_and_no_timer(check):
    check("""
        for _ in range(2):
            with record():
                with record():
                    in_threads(burn_until_signalled, burn_until_signalled)
                    burn_until_signalled()
                burn_until_signalled()
                assert len(own_timers()) <= 1
            assert (urgent_handler(), timers()) == (None, {})
            assert signal.getsignal(SIGURG) == signal.SIG_DFL
    """)


@pytest.mark.interpreter
@pytest.mark.parametrize("when", ["before", "during"])
def test_a_python_handler_is_never_called_and_timers_return_when_it_goes(when, check):
    check(
        """
        calls = []
        def take():
            assert signal.signal(SIGURG, lambda *_: calls.append(1)) == signal.SIG_DFL

        if WHEN == "before":
            show_that_timers_fire()
            take()
        with record() as recording:
            if WHEN == "during":
                burn_until_signalled()
                take()
            assert not timers()
            true_ns = untimed_work(recording)
            assert not calls
            signal.raise_signal(SIGURG)
            assert calls == [1]
            for _ in range(2):
                signal.signal(SIGURG, signal.SIG_DFL)
                burn_until_signalled()
                take()
        signal.raise_signal(SIGURG)
        assert calls == [1, 1]
        check_untimed_cpu(recording, true_ns)
        """,
        says=HANDLED,
        WHEN=when,
    )


def test_a_handler_that_c_code_sets_gets_at_most_one_signal_on_each_thread(check):
    check(
        """
        barrier = threading.Barrier(3, lambda: in_c.take_signal(SIGURG))
        def work():
            burn_until_signalled()
            barrier.wait()
            burn_until_untimed()
            burn(0.15)

        with record():
            in_threads(work, work, work)
            theirs = urgent_handler()
            assert not timers()
        assert urgent_handler() == theirs
        count = ctypes.c_int.in_dll(in_c, "noted_count").value
        threads = (ctypes.c_int32 * 256).in_dll(in_c, "noted_threads")[:count]
        assert len(threads) == len(set(threads)), threads
        """,
        says=HANDLED,
    )


WAYS_TO_RECEIVE = """
def by_sigpending():
    return SIGURG in signal.sigpending()

def by_sigtimedwait():
    return signal.sigtimedwait([SIGURG], 0.004) is not None

def by_sigwait():
    threading.Timer(0.004, signal.pthread_kill, [threading.get_ident(), signal.SIGWINCH]).start()
    return signal.sigwait([SIGURG, signal.SIGWINCH]) == SIGURG

def by_signalfd():
    fd = libc.signalfd(-1, (ctypes.c_uint64 * 16)(1 << SIGURG - 1), os.O_NONBLOCK)
    assert fd >= 0
    with open(fd, "rb", buffering=0) as file:
        return file.read(128) is not None
"""


@pytest.mark.parametrize("way", ["sigpending", "sigtimedwait", "sigwait", "signalfd"])
def test_a_thread_that_blocks_the_signal_to_wait_for_it_gets_none_of_ours(way, check):
    """While a thread is in sigwait(), the kernel shows the signals that it awaits as unblocked."""
    source = """
        receive = globals()[f"by_{WAY}"]
        with record() as recording:
            burn_until_signalled()
            signal.pthread_sigmask(signal.SIG_BLOCK, [SIGURG, signal.SIGWINCH])
            received = 0
            for _ in range(100):
                burn(0.002)
                received += receive()
            assert received == 0, f"{received} signals"
            burn_ticks(recording, 30)
            signal.raise_signal(SIGURG)
            assert receive()
    """
    check(WAYS_TO_RECEIVE + textwrap.dedent(source), says=BLOCKED, WAY=way)


def test_a_thread_that_blocks_the_signal_keeps_its_cpu_and_later_gets_its_timer_back(check):
    check(
        """
        with record() as recording:
            burn_until_signalled()
            signal.pthread_sigmask(signal.SIG_BLOCK, [SIGURG])
            assert not timers()
            true_ns = untimed_work(recording)
            burn_ticks(recording, 30)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGURG])
            burn_until_signalled()
        check_untimed_cpu(recording, true_ns)
        """,
        says=BLOCKED,
    )


def test_the_program_is_not_blamed_for_the_moments_in_which_we_block_the_signal(check):
    """It is blocked while our handler runs, and while another recording starts."""
    check("""
        import contextlib
        for _ in range(5):
            with contextlib.ExitStack() as stack:
                for _ in range(16):
                    stack.enter_context(record(rate=KERNEL_HZ))
                burn(0.2)
                burn_until_signalled()
    """)


@pytest.mark.parametrize(("when", "most"), [("before", 0), ("during", 1)])
def test_a_thread_that_lets_signals_in_only_during_ppoll(when, most, check):
    """C code blocks them unseen, so a timer that is already set may interrupt one call."""
    check(
        """
        in_c.is_ppoll_interrupted.restype = ctypes.c_bool
        def loop():
            if WHEN == "during":
                burn_until_signalled()
            in_c.block_every_signal()
            interrupted = 0
            for _ in range(150):
                burn(0.002)
                interrupted += in_c.is_ppoll_interrupted(ctypes.c_long(4_000_000))
            return interrupted

        with record():
            burn_until_signalled()
            [interrupted] = in_threads(loop)
        assert interrupted <= MOST, f"{interrupted} calls failed with EINTR"
        """,
        WHEN=when,
        MOST=most,
    )


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "during"])
def test_gos_runtime_keeps_its_signal(when, check, go_library):
    check(
        """
        if WHEN == "before":
            show_that_timers_fire()
            go = ctypes.CDLL(LIBRARY)
        with record() as recording:
            if WHEN == "during":
                burn_until_signalled()
                go = ctypes.CDLL(LIBRARY)
            gos_handler = urgent_handler()
            for _ in until(lambda: not timers()):
                go.Collect()
                burn(0.005)
            true_ns = untimed_work(recording)
        assert urgent_handler() == gos_handler is not None
        go.Collect()
        check_untimed_cpu(recording, true_ns)
        """,
        says=HANDLED,
        WHEN=when,
        LIBRARY=str(go_library),
    )


@pytest.mark.parametrize("when", ["before", "during"])
def test_another_profiler_has_the_kernels_ticks_to_itself(when, check):
    check(
        """
        theirs = []
        def start_theirs():
            signal.signal(signal.SIGPROF, lambda *_: theirs.append(1))
            signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)

        if WHEN == "before":
            show_that_timers_fire()
            start_theirs()
        with record() as recording:
            if WHEN == "during":
                burn_until_signalled()
                start_theirs()
                burn_until_untimed()
            true_ns = untimed_work(recording)
            assert len(theirs) >= 5
            assert urgent_handler() is None
            signal.setitimer(signal.ITIMER_PROF, 0)
            burn_until_signalled()
        check_untimed_cpu(recording, true_ns)
        """,
        says=OTHER_PROFILER,
        WHEN=when,
    )


def test_handlers_for_every_fatal_signal_as_in_celery_leave_the_timers_on(check):
    check("""
        harmless = "SIGCHLD SIGCONT SIGURG SIGWINCH SIGKILL SIGSTOP".split()
        def handle_them_all():
            for number in signal.valid_signals() - {getattr(signal, name) for name in harmless}:
                signal.signal(number, lambda number, _: os._exit(number))

        handle_them_all()
        with record() as recording:
            burn_until_signalled()
            handle_them_all()
            burn_ticks(recording, 30)  # past the next search for obstacles
            burn_until_signalled()
    """)


@pytest.mark.interpreter
def test_a_forked_child_has_timers_of_its_own_and_so_has_its_parent(check, tmp_path):
    check(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def in_child(): burn_until_signalled(5)
        def in_parent(): burn_until_signalled(5)

        with ddprof_native.Profiler(export=["file"], output_prefix=PREFIX, **SAMPLING):
            burn_until_signalled()
            if os.fork() == 0:
                in_child()
                assert list(timers().values()) == [os.getpid()]
            else:
                in_parent()
                assert os.wait()[1] == 0
        """,
        PREFIX=f"{tmp_path}/",
    )
    sampled = [
        [name for name in ("in_child", "in_parent") if cpu(profile.filter(function=name))]
        for profile in map(Profile.load, tmp_path.glob("*.pprof"))
    ]
    assert sorted(filter(None, sampled)) == [["in_child"], ["in_parent"]]


def test_a_child_that_is_not_profiled_has_no_handler_and_no_timer(check):
    check("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with record():
            for fork in os.fork, ctypes.PyDLL(None).fork:
                burn_until_signalled()
                if fork() == 0:
                    burn(0.03)
                    os._exit((urgent_handler(), timers()) != (None, {}))
                assert os.wait()[1] == 0
            burn_until_signalled()
    """)


@pytest.mark.parametrize(
    "launch",
    [
        "os.execv(command[0], command)",
        "libc.execv(words[0], words)",
        "subprocess.run(command, check=True)",
        "subprocess.run(command, check=True, preexec_fn=lambda: burn(0.03))",
        "os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)",
    ],
    ids=["exec", "exec from C", "subprocess", "preexec_fn", "posix_spawn"],
)
def test_a_new_program_inherits_nothing_of_the_timers(launch, check):
    result = check(f"""
        import shutil, subprocess
        command = [shutil.which("cat"), "/proc/self/timers", "/proc/self/status"]
        words = (ctypes.c_char_p * 4)(*map(os.fsencode, command))
        with record():
            burn_until_signalled()
            {launch}
            burn_until_signalled()
    """)
    status = dict(line.split(":", 1) for line in result.stdout.splitlines())
    assert "ID" not in status
    for key in ("SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt"):
        assert not int(status[key], 16) & 1 << signal.SIGURG - 1, key


@pytest.mark.interpreter
@pytest.mark.parametrize("kib", [32, 1024])
def test_a_thread_at_the_very_end_of_its_stack_is_sampled(kib, check):
    check(
        """
        def deep_in_c(): in_c.spin_at_end_of_stack()
        orders = []
        def obey():  # the least that Python can do on so small a stack
            while not orders:
                deep_in_c()

        size = KIB << 10
        for _ in until(lambda: size == 0):
            try:
                threading.stack_size(size)
                size = 0
            except ValueError:  # this interpreter needs more
                size += 4096
        with record() as recording:
            burn_until_signalled()
            thread = threading.Thread(target=obey)
            thread.start()
            for _ in until_signalled(thread.native_id, 10):
                time.sleep(0.002)
            orders.append("stop")
            thread.join()
        assert inside(recording.profile, deep_in_c).total("cpu-samples") >= 8
        """,
        KIB=kib,
    )


def test_faulthandlers_alternate_stack_still_serves_its_handlers(program):
    source = """
        import faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        in_c.spin_on_alternate_stack.restype = ctypes.c_bool
        faulthandler.enable()
        with record():
            for _ in range(2):
                burn_until_signalled()
                assert in_c.spin_on_alternate_stack()
            burn_until_signalled()
            print("alive", flush=True)
            faulthandler._stack_overflow()
    """
    result = run_python("-c", program(source), env=ENV, status=None)
    assert result.stdout == "alive\n", result.stderr
    assert result.stderr.startswith("Fatal Python error: Segmentation fault")


@pytest.mark.parametrize("library", ["greenlet", "gevent"])
def test_greenlets_that_switch_fast_keep_their_own_stacks(library, check):
    pytest.importorskip(library)
    check(
        """
        import greenlet
        if LIBRARY == "gevent":
            import gevent
            switch, spawn = gevent.sleep, gevent.spawn
        else:
            switch, spawn = greenlet.getcurrent().switch, greenlet.greenlet

        # The calls through map() give each greenlet a C stack to save and restore.
        def red(depth=8): return list(map(red, [depth - 1])) if depth else switch()
        def blue(depth=3): return list(map(blue, [depth - 1])) if depth else switch()

        def work():
            for _ in range(20):
                alive = [spawn(colour) for colour in (red, blue, blue) * 3]  # of like cost
                if LIBRARY == "gevent":
                    gevent.joinall(alive, raise_error=True)
                while alive := [each for each in alive if not each.dead]:
                    for each in alive:
                        each.switch()

        with record(rate=KERNEL_HZ) as recording:
            for _ in until_signalled(threading.get_native_id(), 80):
                work()
        stacks = [names(s) for s in recording.profile.samples if s.values["cpu-samples"]]
        assert {"red", "blue"} <= set().union(*stacks), stacks
        for stack in stacks:
            apart = {"red", "blue"} | ({"work"} if LIBRARY == "gevent" else set())
            assert len(apart.intersection(stack)) <= 1 and stack.count("work") <= 1, stack
            assert stack.count("red") <= 9 and stack.count("blue") <= 4, stack
        assert sum("<unreadable>" in stack for stack in stacks) < len(stacks) / 4, stacks
        """,
        LIBRARY=library,
    )


def test_a_handler_in_c_that_jumps_never_does_so_out_of_ours(check):
    check("""
        def limited(): in_c.work_until_sigalrm(ctypes.c_long(700))
        in_c.abandon_work_at_sigalrm()
        with record(rate=KERNEL_HZ) as recording:
            burn_until_signalled()
            assert urgent_action()[1] & 1 << signal.SIGALRM - 1  # the handler's mask
            for _ in range(1000):
                limited()
            burn_until_signalled()
        assert cpu(inside(recording.profile, limited)) > 0.7 * cpu(recording.profile)
    """)


def test_a_thread_that_waits_in_io_uring_has_no_timer(check, neighbours):
    if ctypes.CDLL(neighbours).wait_in_io_uring(ctypes.c_long(1)) != 0:
        pytest.skip("io_uring is not allowed here")
    check("""
        def loop():
            for _ in range(100):
                burn(0.0005)
                assert in_c.wait_in_io_uring(ctypes.c_long(5_000_000)) == 0
            assert not own_timers()

        with record():
            burn_until_signalled()
            in_threads(loop)
    """)


@pytest.mark.skipif(IS_SANITIZED, reason="its reports need the sampler to share descriptors")
def test_under_a_containers_filter_the_handler_takes_no_descriptor(check):
    check("""
        seccomp.refuse("EPERM", ["capset"])
        done = threading.Event()
        def work():
            while not done.is_set():
                burn(0.001)

        with record(rate=KERNEL_HZ):
            worker = threading.Thread(target=work, daemon=True)
            worker.start()
            taken = 0
            for _ in until_signalled(worker.native_id, 20):
                taken += in_c.count_taken_descriptors(20_000)
            done.set()
        assert taken == 0
    """)


FORBIDDEN = [seccomp.VM_CALLS, *([call] for call in (*seccomp.TIMER_CALLS, "getitimer"))]


@pytest.mark.parametrize("calls", FORBIDDEN, ids="+".join)
def test_under_a_filter_that_would_kill_there_are_no_timers(calls, check):
    check(
        """
        show_that_timers_fire()
        seccomp.refuse("kill", CALLS)
        with record() as recording:
            true_ns = untimed_work(recording)
            assert urgent_handler() is None
        check_untimed_cpu(recording, true_ns)
        """,
        CALLS=calls,
    )


@pytest.mark.skipif(IS_FILTERED, reason="a handler may not notice a second filter")
@pytest.mark.parametrize("calls", [seccomp.VM_CALLS, seccomp.TIMER_CALLS], ids=["vm", "timer"])
@pytest.mark.parametrize("then", ["works", "blocks the signal", "stops the recording"])
def test_a_thread_that_takes_on_such_a_filter_later_survives(calls, then, check):
    check(
        """
        def confined():
            burn_until_signalled()
            seccomp.refuse("kill", CALLS)
            if THEN == "blocks the signal":
                signal.pthread_sigmask(signal.SIG_BLOCK, [SIGURG])
            if THEN == "stops the recording":
                recording.stop()
            burn(0.15)

        with record() as recording:
            in_threads(confined)
            if THEN != "stops the recording":
                burn_until_signalled()
        """,
        CALLS=calls,
        THEN=then,
    )


@pytest.mark.parametrize(("limit", "most"), [(0, 0), (32, 2)])
def test_timers_take_at_most_a_sixteenth_of_the_limit_on_pending_signals(limit, most, check):
    check(
        """
        import resource
        def work():
            start = time.thread_time_ns()
            for _ in range(50):
                burn(0.002)
                assert len(timers()) <= MOST
            burn_ticks(recording, 3)
            return time.thread_time_ns() - start

        show_that_timers_fire()
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (LIMIT, LIMIT))
        with record() as recording:
            true_ns = sum(in_threads(*[work] * 4))
        assert 0.8 < cpu(inside(recording.profile, work)) / true_ns < 1.2
        """,
        LIMIT=limit,
        MOST=most,
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGALRM], ids=lambda each: each.name)
def test_a_signal_for_the_process_still_reaches_its_busy_main_thread(number, program):
    """The kernel wakes another thread instead if the main one blocks the signal, as our handler
    must not. It also does so, rarely, if the main thread is off its core with a signal pending."""
    source = """
        signal.signal(NUMBER, signal.default_int_handler)
        diverted = []
        def sleep():
            while True:
                diverted.append(libc.pause())

        threading.Thread(target=sleep, daemon=True).start()
        with record(rate=KERNEL_HZ), record(rate=KERNEL_HZ):
            burn_until_signalled()
            assert not urgent_action()[1] & 1 << NUMBER - 1  # the handler's mask
            for _ in range(ROUNDS):
                try:
                    print(flush=True)
                    while True:
                        pass
                except KeyboardInterrupt:
                    pass
            burn_until_signalled()
        assert len(diverted) < ROUNDS / 20
    """
    rounds = 200
    source = program(source, NUMBER=int(number), ROUNDS=rounds)
    with started(sys.executable, "-c", source, env=ENV) as process:
        for _ in range(rounds):
            assert process.stdout.readline() == "\n", process.stderr.read()
            process.send_signal(number)
        assert process.communicate() == ("", "")
