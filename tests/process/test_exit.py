"""Every way in which a process ends: it keeps its status, and sends its last window if it can."""

import os
import signal
import socket
import subprocess
import textwrap
import time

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

# The program's end, its status, and whether the last window is sent.
ENDINGS = {
    "return": ("", 0, True),
    "sys.exit": ("sys.exit(3)", 3, True),
    "Ctrl-C": ("os.kill(os.getpid(), 2); time.sleep(1e3)", -signal.SIGINT, True),
    "daemon threads": (BUSY_THREADS, 0, True),
    "C exit": ("ctypes.CDLL(None).exit(4)", 4, True),
    "C exit with the GIL": (BUSY_THREADS + "ctypes.PyDLL(None).exit(4)", 4, True),
    "C exit on a thread": (FROM_A_THREAD.format("ctypes.CDLL(None).exit"), 5, True),
    "atexit._clear": (BUSY_THREADS + "import atexit; atexit._clear(); sys.exit(6)", 6, True),
    "os._exit": (BUSY_THREADS + "os._exit(7)", 7, False),
    "SIGTERM": ("os.kill(os.getpid(), 15); time.sleep(1e3)", -signal.SIGTERM, False),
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
    source, status, is_flushed = ENDINGS[ending]
    for _ in range(REPEATS):
        ddprof_agent.uploads.clear()
        env = switched_on(ddprof_agent.url)
        result = run_python("-c", with_jobs(PREAMBLE + source), env=env, status=status)
        assert not messages(result.stderr)
        assert len(ddprof_agent.uploads) == is_flushed
        assert all(jobs == {"before"} for jobs in jobs_by_process(ddprof_agent).values())


@pytest.mark.parametrize("ending", ["sys.exit", "C exit", "atexit._clear", "SIGTERM"])
def test_a_silent_agent_keeps_a_process_alive_only_for_the_upload_timeout(ending):
    source, status, _ = ENDINGS[ending]
    with silent_agent() as url:
        env = switched_on(url, upload_timeout="100ms", flush_on_sigterm=1)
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
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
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
        env = switched_on(url, upload_timeout="1h", flush_on_sigterm=1)
        with started_code(source, env=env) as process, server.accept()[0] as connection:
            process.terminate()
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            assert process.wait() == status


STUCK_IN_C = """
lock = ctypes.create_string_buffer(64)
ctypes.PyDLL(None).pthread_mutex_lock(lock)
print("ready")
ctypes.PyDLL(None).pthread_mutex_lock(lock)
"""
WAIT = "print('ready')\nwhile True: time.sleep(0.01)"
START = "from ddprof_native import Profiler; Profiler(flush_on_sigterm=True).start(); before()\n"
HANDLE = "signal.signal(15, lambda *_: os._exit(9))\n"
RAISE_AGAIN = """
def handler(*_):
    after()
    signal.signal(15, original)
    signal.raise_signal(15)
original = signal.signal(15, handler)
"""
IN_A_LOOP = """
import asyncio
async def main():
    asyncio.get_running_loop().add_signal_handler(15, os._exit, 9)
    print("ready")
    await asyncio.sleep(1e3)
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("source", "status", "jobs"),
    [
        pytest.param(START + WAIT, -15, {"before"}, id="no handler"),
        pytest.param(START + STUCK_IN_C, -15, {"before"}, id="stuck in C"),
        pytest.param(HANDLE + START + WAIT, 9, {"before"}, id="handler before"),
        pytest.param(START + HANDLE + WAIT, 9, {"before"}, id="handler after"),
        pytest.param(START + IN_A_LOOP, 9, {"before"}, id="asyncio handler"),
        pytest.param(START + RAISE_AGAIN + WAIT, -15, {"before", "after"}, id="raised again"),
    ],
)
def test_sigterm_flushes_and_then_takes_its_course(source, status, jobs, ddprof_agent):
    env = switched_on(ddprof_agent.url)
    with started_code(f"import ctypes, signal\n{source}", env=env) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (status, "")
    assert jobs_by_process(ddprof_agent) == {process.pid: jobs}


@pytest.mark.interpreter
def test_sigterm_in_the_middle_of_a_fork_flushes_the_parent(ddprof_agent):
    source = "os.register_at_fork(before=lambda: os.kill(os.getpid(), 15))\n" + START
    source += "os.fork() or os._exit(0)\ntime.sleep(1e3)"
    env = {"DD_TRACE_AGENT_URL": ddprof_agent.url, "DDPROF_NATIVE_UPLOAD_TIMEOUT": "1h"}
    run_python("-c", with_jobs(source), env=env, status=-15)
    assert len(ddprof_agent.uploads) == 1


def test_sigterm_ends_a_process_whose_fork_hangs(ddprof_agent):
    source = "os.register_at_fork(before=lambda: (os.kill(os.getpid(), 15), time.sleep(1e3)))\n"
    env = {"DD_TRACE_AGENT_URL": ddprof_agent.url, "DDPROF_NATIVE_UPLOAD_TIMEOUT": "100ms"}
    waited = seconds_to_end(source + START + SAY_THE_TIME + "os.fork()", env, -15)
    assert waited < HALF_THE_DEFAULT_TIMEOUT


def test_a_sigterm_that_is_delivered_as_the_profiler_stops_is_not_lost(tmp_path):
    source = """
        import ctypes
        from ddprof_native import Profiler
        get_handler = ctypes.pythonapi.PyOS_getsig
        get_handler.restype = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        with Profiler(output_prefix="out", flush_on_sigterm=True):
            chosen_by_the_kernel = get_handler(15)
        chosen_by_the_kernel(15, None, None)
    """
    run_python("-c", with_jobs(source), cwd=tmp_path, status=-15)


def test_a_terminated_pool_worker_flushes_if_asked(ddprof_agent):
    source = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(in_child)
            print(pool.apply(os.getpid))
    """
    env = switched_on(ddprof_agent.url, flush_on_sigterm=1)
    worker = int(run_python("-c", with_jobs(source), env=env).stdout)
    assert jobs_by_process(ddprof_agent)[worker] == {"in_child"}


@pytest.mark.parametrize("disposition", ["SIG_DFL", "SIG_IGN"])
def test_the_handler_is_unseen_spares_an_ignored_signal_and_leaves_at_stop(disposition, tmp_path):
    source = f"""
        import signal
        from ddprof_native import Profiler
        def is_caught():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            return bool(int(status["SigCgt"], 16) & 1 << 14)
        signal.signal(15, signal.{disposition})
        with Profiler(output_prefix="out"):
            assert not is_caught()
        with Profiler(output_prefix="out", flush_on_sigterm=True):
            assert signal.getsignal(15) is signal.{disposition}
            assert is_caught() == {disposition == "SIG_DFL"}
        assert not is_caught()
    """
    run_python("-c", with_jobs(source), cwd=tmp_path)
