"""The control socket outlasts what applications do to their process, and is never in their way."""

import contextlib
import os
import re
import signal

import pytest
import seccomp
from listening import (
    HELLO,
    NOBODY,
    OK,
    RECORD,
    STANDBY,
    check_is_recorded,
    connect,
    needs_root,
    obeying,
    our_threads,
    profiling,
    read_to_end,
    request,
    wait_for_socket,
    wait_until_asleep,
)
from support import IS_MUSL, IS_SANITIZED, messages, wait_until

from ddprof_native._commands.live import connection, processes

needs_seccomp = pytest.mark.skipif(not seccomp.NUMBERS, reason="no call numbers for this machine")

GO_ON_STANDBY = "os.environ['DDPROF_NATIVE_ENABLED'] = 'standby'; import ddprof_native.auto"
# As on a kernel before 5.9, where our thread has to use the application's table.
SHARE_DESCRIPTORS = "import seccomp; seccomp.refuse('ENOSYS', ['close_range'])"
BOTH_TABLES = pytest.mark.parametrize(
    "opening",
    [pytest.param("", id="own"), pytest.param(SHARE_DESCRIPTORS, id="shared", marks=needs_seccomp)],
)


@contextlib.contextmanager
def on_standby_after(opening, **options):
    with obeying({}, listens=False, **options) as target:
        target.do(opening)
        target.do(GO_ON_STANDBY)
        wait_for_socket(target.pid)
        yield target


def has_socket(pid):
    """Whoever holds it."""
    return f"ddprof-native/{pid}" in processes.socket_names("ddprof-native/")


@BOTH_TABLES
def test_closing_every_descriptor_harms_neither_side(opening, tmp_path):
    with on_standby_after(opening, cwd=tmp_path) as target:
        target.do("os.closerange(3, 256); files = [open(f'{n}.txt', 'w') for n in range(8)]")
        wait_for_socket(target.pid)
        check_is_recorded(target, tmp_path)
        target.do("for file in files: file.write('its own'); file.close()")
        assert target.end() == (0, "")
    assert [path.read_text() for path in tmp_path.glob("*.txt")] == ["its own"] * 8


@BOTH_TABLES
@pytest.mark.parametrize("forker", ["os", "ctypes.PyDLL(None)"], ids=["os", "libc"])
def test_a_child_has_a_socket_of_its_own_and_none_of_its_parents(opening, forker):
    with on_standby_after(opening) as target:
        client = connect(target.pid, request(RECORD, 600_000))
        assert client.recv(1) == OK
        child = target.do(f"""
            import ctypes
            answer = {forker}.fork()
            while not answer:
                time.sleep(0.05)
        """)
        wait_for_socket(child)
        wait_for_socket(target.pid)
        assert our_threads(child).keys() == {"control"}
        target.process.kill()
        read_to_end(client)
        wait_until(lambda: not has_socket(target.pid))
        assert connection.answers(child)


@BOTH_TABLES
def test_another_program_inherits_nothing(opening):
    with on_standby_after(opening) as target, connect(target.pid, request(RECORD, 600_000)) as ours:
        assert ours.recv(1) == OK
        listing = target.do("""
            import subprocess
            answer = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False)
        """)
        assert b"pipe:" in listing
        assert b"socket:" not in listing
        target.send("os.execvp('cat', ['cat'])")
        read_to_end(ours)
        wait_until(lambda: not has_socket(target.pid))
        assert target.process.poll() is None


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("os._exit(3)", 3),
        ("import atexit; atexit._clear(); sys.exit(3)", 3),
        ("os.kill(os.getpid(), 15); time.sleep(600)", -signal.SIGTERM),
    ],
)
def test_clients_keep_no_process_from_ending(ending, status):
    with (
        obeying() as target,
        connect(target.pid),
        connect(target.pid, request(RECORD, 600_000)) as recording,
    ):
        assert recording.recv(1) == OK
        target.send(ending)
        assert target.end() == (status, "")
    assert not has_socket(target.pid)


@pytest.mark.interpreter
def test_a_child_that_was_forked_from_a_thread_ends_with_that_thread():
    with obeying() as target:
        status = target.do("""
            import threading, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            thread = threading.Thread(target=os.fork)
            thread.start()
            thread.join()
            answer = os.wait()[1]
        """)
    assert status == 0


@needs_root
def test_it_works_where_nothing_can_be_written(tmp_path):
    with obeying({}, listens=False, cwd=tmp_path) as target:
        is_read_only = target.do("""
            import ctypes
            libc = ctypes.CDLL(None)
            NEW_MOUNT_NAMESPACE, MOUNT_SETATTR, RECURSIVE, READ_ONLY = 0x20000, 442, 0x8000, 1
            attributes = (ctypes.c_uint64 * 4)(READ_ONLY)
            answer = libc.unshare(NEW_MOUNT_NAMESPACE) == 0 and 0 == libc.syscall(
                MOUNT_SETATTR, -1, b"/", RECURSIVE, attributes, ctypes.c_size_t(32)
            )
        """)
        if not is_read_only:
            pytest.skip("needs namespaces, and Linux 5.12")
        assert not target.value("any(os.access(each, os.W_OK) for each in ('.', '/tmp', '/run'))")
        target.do(GO_ON_STANDBY)
        check_is_recorded(target, tmp_path)
        assert target.end() == (0, "")


@needs_root
@pytest.mark.skipif(IS_MUSL, reason="musl lets no thread prepare for a change of user")
def test_on_standby_our_thread_keeps_no_capability_after_a_setuid_from_c():
    with obeying() as target:
        status = our_threads(target.pid)["control"] / "status"
        target.do(f"import ctypes; assert not ctypes.CDLL(None).setuid({NOBODY})")
        wait_until(lambda: re.search(r"CapPrm:\s+0+\n", status.read_text()))


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")
def test_a_recording_takes_little_of_a_limited_address_space(tmp_path):
    reserved = "int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize() >> 20"
    with obeying() as target:
        target.do("import resource; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))")
        before = target.value(reserved)
        check_is_recorded(target, tmp_path)
        assert target.value(reserved) - before < 32  # one of glibc's arenas is 64 MiB


@pytest.mark.parametrize("action", ["note", "signal.SIG_IGN"])
def test_the_signal_that_wakes_our_thread_is_still_the_applications(action):
    with obeying() as target:
        target.do(f"""
            import signal
            from support import wait_until
            seen = []
            note = lambda number, _: seen.append(number)
            signal.signal(signal.SIGSTKFLT, {action})
            os.waitpid(os.fork() or os._exit(0), 0)
        """)
        wait_for_socket(target.pid)
        assert read_to_end(connect(target.pid, request(HELLO))) == OK
        assert target.value("seen") == []
        os.kill(target.pid, signal.SIGSTKFLT)
        if action == "note":
            assert target.value("wait_until(lambda: seen)") == [signal.SIGSTKFLT]
        assert target.end() == (0, "")


@needs_seccomp
@pytest.mark.parametrize("call", ["socket", "accept4", "tgkill", "rt_sigtimedwait"])
def test_under_a_filter_that_kills_for_its_calls_there_is_a_profile_and_no_socket(call, tmp_path):
    with obeying({}, listens=False, cwd=tmp_path) as target:
        target.do(f"""
            import ddprof_native, seccomp
            seccomp.refuse("kill", [{call!r}])
            ddprof_native.Profiler(output_prefix="own").start()
            os.waitpid(os.fork() or os._exit(0), 0)
        """)
        assert "control" not in our_threads(target.pid)
        assert target.end() == (0, "")
    assert list(tmp_path.glob("own.*.pprof"))


@needs_seccomp
@pytest.mark.parametrize("action", ["kill", "EPERM"])
def test_where_sockets_are_forbidden_standby_says_so(action):
    with obeying({}, listens=False) as target:
        target.do(f"import seccomp; seccomp.refuse({action!r}, ['socket']); {GO_ON_STANDBY}")
        status, stderr = target.end()
    assert status == 0
    assert "a sandbox forbids the calls that a socket needs" in "".join(messages(stderr))


@needs_seccomp
def test_a_filter_that_is_forced_on_the_sleeping_thread_closes_the_socket(tmp_path):
    with obeying(profiling(tmp_path)) as target:
        if target.value("'Seccomp:\\t0' not in open('/proc/self/status').read()"):
            pytest.skip("a running thread cannot notice a second filter")
        wait_until_asleep(our_threads(target.pid)["control"])
        target.do("import seccomp; seccomp.refuse('kill', ['accept4'], every_thread=True)")
        assert read_to_end(connect(target.pid, request(HELLO))) == b""
        wait_until(lambda: not has_socket(target.pid))
        assert target.end() == (0, "")


@needs_seccomp
@pytest.mark.parametrize("env", [{}, STANDBY], ids=["alone", "on standby"])
def test_a_later_filter_that_kills_for_a_fork_leaves_the_exit_status_alone(env, tmp_path):
    with obeying(env, listens=False, cwd=tmp_path) as target:
        target.do("import ddprof_native; ddprof_native.Profiler(output_prefix='own').start()")
        wait_for_socket(target.pid)
        target.send("import seccomp; seccomp.refuse('kill', ['clone']); sys.exit(3)")
        assert target.end() == (3, "")
    assert list(tmp_path.glob("own.*.pprof"))


@needs_seccomp
def test_a_thread_that_a_stop_has_left_answers_nobody_and_ends_at_a_fork(tmp_path):
    with obeying({}, listens=False, cwd=tmp_path) as target:
        target.do("import ddprof_native as d; own = d.Profiler(output_prefix='own'); own.start()")
        wait_for_socket(target.pid)
        target.do("import seccomp; seccomp.refuse('EPERM', ['capset']); own.stop()")
        assert not connection.answers(target.pid)
        wait_until(lambda: not has_socket(target.pid))
        target.do("os.waitpid(os.fork() or os._exit(0), 0)")
        assert "control" not in our_threads(target.pid)
        assert target.end() == (0, "")


@needs_seccomp
def test_in_a_sandbox_another_thread_stops_ours_without_a_fork(tmp_path):
    with obeying({}, listens=False, cwd=tmp_path) as target:
        target.do("""
            import ddprof_native, resource, seccomp, threading
            seccomp.refuse("EPERM", ["capset"])
            own = ddprof_native.Profiler(output_prefix="own")
            own.start()
        """)
        wait_for_socket(target.pid)
        forked = target.do("""
            faults = lambda: resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
            before = faults()
            thread = threading.Thread(target=own.stop)
            thread.start()
            thread.join()
            answer = faults() > before
        """)
        assert not forked
        assert "control" not in our_threads(target.pid)


@needs_seccomp
def test_under_a_later_filter_a_child_still_ends_with_the_thread_that_forked_it():
    with obeying() as target:
        status = target.do("""
            import seccomp, threading, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            thread = threading.Thread(target=lambda: os.fork() or seccomp.refuse("EPERM", []))
            thread.start()
            thread.join()
            answer = os.wait()[1]
        """)
    assert status == 0
