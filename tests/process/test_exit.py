"""Every way in which a process ends: it keeps its status, and sends its last window."""

import contextlib
import os
import signal
import socket
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import jobs_by_process, started_code, switched_on, with_jobs
from support import TIMEOUT, messages, run_python, silent_agent

REPEATS = int(os.environ.get("EXIT_REPEATS", "1"))

BUSY_THREADS = """
import asyncio, threading
async def churn():
    while True:
        await asyncio.gather(*(asyncio.sleep(0) for _ in range(20)))
for work in (lambda: burn(1e9), lambda: asyncio.run(churn())):
    threading.Thread(target=work, daemon=True).start()
"""
FROM_A_THREAD = "import threading; threading.Thread(target={}, args=(5,)).start(); time.sleep(1e3)"

EXEC = "os.execvp('sh', ['sh', '-c', 'exit {}'])"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

# The program's end, and its status.
ENDINGS = {
    "return": ("", 0),
    "sys.exit": ("sys.exit(3)", 3),
    "Ctrl-C": ("os.kill(os.getpid(), 2); time.sleep(1e3)", -signal.SIGINT),
    "daemon threads": (BUSY_THREADS, 0),
    "C exit": ("ctypes.CDLL(None).exit(4)", 4),
    "C exit with the GIL": (BUSY_THREADS + "ctypes.PyDLL(None).exit(4)", 4),
    "C exit on a thread": (FROM_A_THREAD.format("ctypes.CDLL(None).exit"), 5),
    "atexit._clear": (BUSY_THREADS + "import atexit; atexit._clear(); sys.exit(6)", 6),
    "os._exit": ("os._exit(7)", 7),
    "os._exit among threads": (BUSY_THREADS + "os._exit(7)", 7),
    "os._exit on a thread": (FROM_A_THREAD.format("os._exit"), 5),
    "os.execvp": (EXEC.format(8), 8),
    "os.execve": (BUSY_THREADS + "os.execve('/bin/sh', ['sh', '-c', 'exit 9'], {})", 9),
    "SIGTERM": ("os.kill(os.getpid(), 15); sys.exit('it ran on')", -signal.SIGTERM),
}
PREAMBLE = "import ctypes, signal\nsignal.signal(2, signal.default_int_handler)\nbefore()\n"
SAY_THE_TIME = "print(time.monotonic(), flush=True)\n"
HALF_THE_DEFAULT_TIMEOUT = 5


def seconds_to_end(source, env, status):
    """From SAY_THE_TIME, so that the time which the interpreter takes to start is left out."""
    said = run_python("-c", with_jobs(source), env=env, status=status).stdout
    return time.monotonic() - float(said)


@pytest.mark.interpreter
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_way_out_keeps_its_status(ending, ddprof_agent):
    source, status = ENDINGS[ending]
    for _ in range(REPEATS):
        ddprof_agent.uploads.clear()
        env = switched_on(ddprof_agent.url)
        result = run_python("-c", with_jobs(PREAMBLE + source), env=env, status=status)
        assert not messages(result.stderr)
        assert len(ddprof_agent.uploads) == 1
        assert list(jobs_by_process(ddprof_agent).values()) == [{"before"}]


@pytest.mark.parametrize(
    "ending", ["sys.exit", "C exit", "atexit._clear", "os._exit", "os.execvp", "SIGTERM"]
)
def test_a_silent_agent_keeps_a_process_alive_only_for_the_upload_timeout(ending):
    source, status = ENDINGS[ending]
    with silent_agent() as url:
        env = switched_on(url, upload_timeout="100ms")
        waited = seconds_to_end(PREAMBLE + SAY_THE_TIME + source, env, status)
    assert 0.1 <= waited < HALF_THE_DEFAULT_TIMEOUT


def test_the_exit_has_one_deadline_however_many_flushes_are_waiting():
    """If they took turns, it would come after ten minutes."""
    source = """
        import threading
        from ddprof_native import Profiler
        profiler = Profiler()
        profiler.start()
        for _ in range(600):
            threading.Thread(target=profiler.flush, daemon=True).start()
    """
    with silent_agent() as url:
        env = switched_on(url, upload_timeout=1)
        waited = seconds_to_end(textwrap.dedent(source) + SAY_THE_TIME, env, 0)
    assert waited < HALF_THE_DEFAULT_TIMEOUT


def test_the_exit_waits_for_a_stop_that_a_daemon_thread_has_begun():
    source = """
        import threading
        from ddprof_native import Profiler
        profiler = Profiler()
        profiler.start()
        threading.Thread(target=profiler.stop, daemon=True).start()
        input()
        print("exiting")
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        env = switched_on(f"http://127.0.0.1:{server.getsockname()[1]}")
        with started_code(source, env=env) as process, server.accept()[0] as connection:
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "exiting\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            connection.sendall(OK)
            assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize(("handler", "status"), [("None", -15), ("libc.exit", 15)])
def test_a_signal_that_ends_the_process_during_its_last_flush(handler, status):
    source = f"""
        import ctypes
        libc = ctypes.CDLL(None)
        if {handler}:
            libc.signal(15, {handler})  # as uWSGI does
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        env = switched_on(url, upload_timeout="1h")
        with started_code(source, env=env) as process, server.accept()[0] as connection:
            process.terminate()
            connection.sendall(OK)
            assert process.wait() == status


@pytest.mark.slow
def test_with_no_timeout_set_a_silent_agent_delays_no_ending_by_five_seconds():
    """They run side by side, as each takes four."""
    with silent_agent() as url, contextlib.ExitStack() as stack:
        env = switched_on(url, upload_timeout="", rate=100)
        waits = {
            ending: stack.enter_context(ThreadPoolExecutor(1)).submit(
                seconds_to_end, PREAMBLE + SAY_THE_TIME + source, env, status
            )
            for ending, (source, status) in ENDINGS.items()
            if "threading" not in source
        }
    waited = {ending: round(wait.result(), 1) for ending, wait in waits.items()}
    assert all(4 <= seconds < HALF_THE_DEFAULT_TIMEOUT + 2 for seconds in waited.values()), waited


@contextlib.contextmanager
def waiting_for_an_answer(source):
    """The process, and its connection to the Agent, once it has begun to upload."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        env = switched_on(f"http://127.0.0.1:{server.getsockname()[1]}", upload_timeout="1h")
        with started_code(PREAMBLE + source, env=env) as process, server.accept()[0] as connection:
            yield process, connection


@pytest.mark.parametrize("ending", ["sys.exit", "C exit", "atexit._clear", "os._exit", "SIGTERM"])
def test_ctrl_c_ends_the_wait_with_no_traceback_and_no_change_of_status(ending):
    source, status = ENDINGS[ending]
    with waiting_for_an_answer(source) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait() == status
        errors = process.stderr.read()
    assert len(messages(errors)) == len(errors.splitlines()) == 1


@pytest.mark.parametrize("call", ["profiler.stop()", "profiler.flush()", EXEC.format(0)])
def test_ctrl_c_ends_a_wait_that_the_program_may_outlive_and_reaches_the_program(call):
    source = f"""
from ddprof_native import Profiler
profiler = Profiler()
profiler.start()
try:
    {call}
    time.sleep(1e3)
except KeyboardInterrupt:
    ctypes.CDLL(None)._exit(12)
"""
    with waiting_for_an_answer(source) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait() == 12


@pytest.mark.parametrize("ending", ["sys.exit", "C exit", "os._exit", "SIGTERM"])
def test_a_timer_does_not_go_off_in_the_time_that_we_add(ending):
    source, status = ENDINGS[ending]
    with silent_agent() as url:
        env = switched_on(url, upload_timeout=2)
        run_python("-c", with_jobs(f"{PREAMBLE}signal.alarm(1)\n{source}"), env=env, status=status)


def test_an_exec_hands_on_the_time_that_a_timer_had_left():
    code = "import signal; print(signal.getitimer(0)[0])"
    source = f"signal.alarm(100); os.execve(sys.executable, ['python', '-c', {code!r}], {{}})"
    with silent_agent() as url:
        env = switched_on(url, upload_timeout=1)
        assert 50 < float(run_python("-c", with_jobs(PREAMBLE + source), env=env).stdout) < 100


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_once_os_exit_is_called_no_signal_changes_the_status(number):
    with waiting_for_an_answer(BUSY_THREADS + "os._exit(7)") as (process, connection):
        process.send_signal(number)
        connection.sendall(OK)
        assert process.wait() == 7


@pytest.mark.interpreter
@pytest.mark.parametrize("first", ["os._exit(7)", EXEC.format(7)], ids=["os._exit", "exec"])
@pytest.mark.parametrize("second", ["", "os._exit(3)"])
def test_a_thread_that_ends_the_program_meanwhile_does_not_replace_the_status(first, second):
    """Without a GIL, the other threads run on while the first waits."""
    source = f"import threading; threading.Thread(target=lambda: {first}, daemon=True).start()"
    with waiting_for_an_answer(f"{source}; input(); {second}") as (process, connection):
        print(file=process.stdin, flush=True)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        connection.sendall(OK)
        assert process.wait() == 7


def test_an_exec_that_fails_leaves_the_profiler_running_and_costs_no_upload(ddprof_agent):
    source = """
        before()
        try:
            os.execvp("no such program", ["x"])
        except FileNotFoundError:
            after()
    """
    run_python("-c", with_jobs(source), env=switched_on(ddprof_agent.url))
    assert len(ddprof_agent.uploads) == 1
    assert list(jobs_by_process(ddprof_agent).values()) == [{"before", "after"}]


def test_a_fork_that_only_execs_or_exits_usually_sends_nothing(ddprof_agent):
    """On a busy machine some of them take long enough to have something to tell."""
    source = """
        for n in range(40):
            if os.fork() == 0:
                os._exit(0) if n % 2 else os.execv("/bin/true", ["true"])
            os.wait()
    """
    run_python("-c", with_jobs(source), env=switched_on(ddprof_agent.url, rate=100))
    assert 1 <= len(ddprof_agent.uploads) < 30


@pytest.mark.interpreter
def test_the_hooked_functions_are_the_same_objects_with_the_same_errors(tmp_path):
    source = """
        import inspect, pickle, signal, _signal
        functions = os._exit, os.execv, os.execve, os.setuid, os.setgroups, _signal.signal
        def describe():
            found = [os.execve in os.supports_fd, len(os.supports_fd)]
            for function in functions:
                assert pickle.loads(pickle.dumps(function)) is function
                found += repr(function), function.__doc__, str(inspect.signature(function))
                for arguments in (), ("x", 1, 2, 3), (None,), (1 << 80,), (None, None):
                    try:
                        function(*arguments)
                    except Exception as error:
                        found.append(repr(error))
            return found
        plain = describe()
        from ddprof_native import Profiler
        Profiler(output_prefix="out").start()
        assert describe() == plain
        functions[0](status=5)
    """
    run_python("-c", with_jobs(source), cwd=tmp_path, status=5)
    assert list(tmp_path.glob("*.pprof"))
