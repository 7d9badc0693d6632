"""SIGTERM does what it would have done, and the last window is sent if that ends the process."""

import os
import socket
import sys
import termios
import textwrap
import time
from pathlib import Path

import pytest
from processes import jobs_by_process, started, started_code, switched_on, with_jobs
from support import ROOT, TIMEOUT, run, run_python, silent_agent, wait_until

STUCK_IN_C = """
lock = ctypes.create_string_buffer(64)
ctypes.PyDLL(None).pthread_mutex_lock(lock)
print("ready")
ctypes.PyDLL(None).pthread_mutex_lock(lock)
"""
WAIT = "print('ready')\nwhile True: time.sleep(0.01)"
START = "from ddprof_native import Profiler; Profiler().start(); before()\n"
HANDLE = "signal.signal(15, lambda *_: os._exit(9))\n"
RAISE_AGAIN = """
def handler(*_):
    after()
    signal.signal(15, original)
    signal.raise_signal(15)
    print("it ran on", file=sys.stderr)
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
FAULTHANDLER = "import faulthandler; faulthandler.register(15, open(os.devnull, 'w'), chain=True)\n"
BY_ADDRESS = "libc = ctypes.CDLL(None); libc.signal(15, libc._exit); after()\n"

HANDLERS = r"""
#include <signal.h>
#include <unistd.h>
volatile int calls;
static struct sigaction earlier;
static void like_pytorch(int number, siginfo_t *info, void *context)
{
#ifndef NEVER_EXITS
    if (info->si_pid == getppid()) {
        _exit(0);
    }
    signal(number, SIG_DFL);
    raise(number);
#endif
}
static void chain(int number, siginfo_t *info, void *context)
{
    calls++;
    if (earlier.sa_handler != SIG_DFL) {
        earlier.sa_sigaction(number, info, context);
    }
}
static void count(int number, siginfo_t *info, void *context)
{
    calls += 10;
}
static void set(void (*handler)(int, siginfo_t *, void *), int flags, struct sigaction *old)
{
    sigaction(SIGTERM, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags},
              old);
}
void set_like_pytorch(void) { set(like_pytorch, SA_NODEFER, 0); }
void set_chain(void) { set(chain, 0, &earlier); }
void set_count(void) { set(count, 0, 0); }
void set_once(void) { set(count, SA_RESETHAND, 0); }
void restore_if_mine(void)
{
    struct sigaction now;
    sigaction(SIGTERM, 0, &now);
    if (now.sa_sigaction == chain) {
        sigaction(SIGTERM, &earlier, 0);
    }
}
void ensure_chain(void)
{
    struct sigaction old;
    set(chain, 0, &old);
    if (old.sa_sigaction != chain) {
        earlier = old;
    }
}
void kill_a_vfork_child(void)
{
    if (vfork() == 0) {
#ifndef NEVER_EXITS
        kill(getpid(), SIGTERM);
#endif
    }
}
void restore(void) { sigaction(SIGTERM, &earlier, 0); }
"""

# Any lock that libcurl needs will do. malloc()'s is the usual one, but it cannot be held at will.
LOCKED_SOCKETS = r"""
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
int socket(int domain, int type, int protocol)
{
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return syscall(SYS_socket, domain, type, protocol);
}
void hold_lock_until_signalled(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_mutex_lock(&lock);
    write(1, "ready\n", 6);
    sigsuspend(&before);
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &before, 0);
}
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    for name, source in ("handlers", HANDLERS), ("locked", LOCKED_SOCKETS):
        (folder / f"{name}.c").write_text(source)
        run("cc", "-shared", "-fPIC", "-o", f"{name}.so", f"{name}.c", cwd=folder)
    run("cc", "-shared", "-fPIC", "-DNEVER_EXITS", "-o", "gentle.so", "handlers.c", cwd=folder)
    return folder


@pytest.fixture
def preamble(libraries):
    return f"""
import ctypes, signal
handlers = ctypes.CDLL("{libraries}/handlers.so")
calls = ctypes.c_int.in_dll(handlers, "calls")
"""


def terminate_when_ready(source, env):
    with started_code(source, env=env) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        return process.wait(), process.stderr.read()


def wait_until_asleep(process):
    wait_until(lambda: "\nState:\tS" in Path(f"/proc/{process.pid}/status").read_text())


LIKE_PYTORCH = "handlers.set_like_pytorch(); after()\n"
BOTH = {"before", "after"}


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("source", "status", "jobs"),
    [
        pytest.param(START + WAIT, -15, {"before"}, id="no handler"),
        pytest.param(START + STUCK_IN_C, -15, {"before"}, id="stuck in C"),
        pytest.param(HANDLE + START + WAIT, 9, {"before"}, id="handler before"),
        pytest.param(START + HANDLE + WAIT, 9, {"before"}, id="handler after"),
        pytest.param(START + IN_A_LOOP, 9, {"before"}, id="asyncio handler"),
        pytest.param(START + RAISE_AGAIN + WAIT, -15, BOTH, id="raised again"),
        pytest.param(FAULTHANDLER + START + WAIT, -15, {"before"}, id="faulthandler before"),
        pytest.param(START + FAULTHANDLER + "after()\n" + WAIT, -15, BOTH, id="faulthandler after"),
        pytest.param(
            START + "handlers.kill_a_vfork_child()\n" + WAIT,
            -15,
            {"before"},
            id="after one in a vfork child",
        ),
        pytest.param(START + BY_ADDRESS + WAIT, 15, BOTH, id="_exit as the handler"),
        pytest.param(START + LIKE_PYTORCH + WAIT, 0, BOTH, id="C handler that exits"),
        pytest.param(HANDLE + START + LIKE_PYTORCH + WAIT, 0, BOTH, id="the same over Python's"),
    ],
)
def test_the_last_window_is_sent(source, status, jobs, preamble, ddprof_agent):
    env = switched_on(ddprof_agent.url) | {"DDPROF_NATIVE_ENABLED": ""}
    assert terminate_when_ready(preamble + source, env)[0] == status
    wait_until(lambda: list(jobs_by_process(ddprof_agent).values()) == [jobs])


def test_unless_that_is_turned_off(ddprof_agent):
    env = switched_on(ddprof_agent.url, flush_on_sigterm="no")
    assert terminate_when_ready(WAIT, env) == (-15, "")
    assert not ddprof_agent.uploads


@pytest.mark.parametrize("handler", [HANDLE.replace("os._exit", "ctypes.CDLL(None)._exit"), "C"])
def test_the_applications_handler_does_not_wait_for_a_silent_agent(handler, preamble):
    in_c = "handlers.set_count(); after(); print('ready')\nwhile not calls.value: pass\n"
    source = in_c + "ctypes.CDLL(None)._exit(9)" if handler == "C" else handler + WAIT
    with silent_agent() as url:
        env = switched_on(url, upload_timeout="1h")
        assert terminate_when_ready(preamble + source, env) == (9, "")


def test_nor_for_pyroscope_to_say_its_version(preamble):
    """The question is asked only for a window with spans, and would time out after six minutes."""
    source = """
import ddprof_native
span = ddprof_native.set_trace_context(1, 2)
handlers.set_count(); after(); print('ready')
while not calls.value: pass
ctypes.CDLL(None)._exit(9)
"""
    with silent_agent() as url:
        env = switched_on("", pyroscope_url=url, export="pyroscope", upload_timeout="1h")
        assert terminate_when_ready(preamble + source, env) == (9, "")


@pytest.mark.parametrize(
    "setup",
    [
        "signal.signal(15, after)\n",
        "signal.signal(15, after)\n" + FAULTHANDLER,
        "handlers.set_count()\n",
    ],
    ids=["Python", "Python under faulthandler", "C that cannot exit"],
)
def test_a_handler_that_cannot_end_the_process_behind_our_back_waits_for_no_upload(
    setup, preamble, ddprof_agent
):
    preamble = preamble.replace("handlers.so", "gentle.so")
    source = setup + "before(); signal.raise_signal(15)"
    run_python("-c", with_jobs(preamble + source), env=switched_on(ddprof_agent.url))
    assert len(ddprof_agent.uploads) == 1


def test_a_library_that_cannot_exit_finds_its_own_handler_in_place(preamble, ddprof_agent):
    source = "handlers.set_chain(); before(); handlers.restore_if_mine(); signal.raise_signal(15)"
    source = preamble.replace("handlers.so", "gentle.so") + source
    run_python("-c", with_jobs(source), env=switched_on(ddprof_agent.url), status=-15)
    assert list(jobs_by_process(ddprof_agent).values()) == [{"before"}]


def test_curses_still_restores_the_terminal(ddprof_agent):
    pytest.importorskip("curses")
    source = "import curses; curses.initscr(); curses.noecho(); before(); os.kill(os.getpid(), 15)"
    master, terminal = os.openpty()
    with open(master), open(terminal) as file:
        usual = termios.tcgetattr(file)
        env = switched_on(ddprof_agent.url) | {"TERM": "vt100"}
        with started_code(source, env=env, stdin=file, stdout=file) as process:
            status, errors = process.wait(), process.stderr.read()
        if "could not find terminal" in errors or "terminfo" in errors:
            pytest.skip("needs a terminal database")
        assert (status, termios.tcgetattr(file)) == (1, usual)
    wait_until(lambda: list(jobs_by_process(ddprof_agent).values()) == [{"before"}])


@pytest.mark.parametrize(
    ("steps", "calls"),
    [
        ("set_chain", 1),  # it would have found the default action, and not called that
        ("set_count set_chain", 11),
        ("set_count set_chain restore", 10),
        ("set_once", 10),
        ("ensure_chain ensure_chain", 1),
    ],
)
def test_c_handlers_chain_and_are_restored_as_they_would_be(steps, calls, preamble, ddprof_agent):
    source = f"""
        for step in {steps.split()}:
            getattr(handlers, step)()
            before()
        signal.raise_signal(15)
        print(calls.value, flush=True)
        if {steps == "set_once"}:
            after()
            signal.raise_signal(15)
    """
    env, status = switched_on(ddprof_agent.url), -15 * (steps == "set_once")
    result = run_python("-c", with_jobs(preamble + textwrap.dedent(source)), env=env, status=status)
    assert int(result.stdout) == calls


@pytest.mark.parametrize(("handler", "status"), [("", -15), (LIKE_PYTORCH, 0)])
def test_a_thread_that_holds_a_lock_which_the_upload_needs_is_let_go_on(
    handler, status, preamble, libraries, ddprof_agent
):
    source = """
before()
ctypes.CDLL(None).hold_lock_until_signalled()
while True: time.sleep(0.01)
"""
    preloaded = f"{os.environ.get('LD_PRELOAD', '')} {libraries / 'locked.so'}"
    env = switched_on(ddprof_agent.url, upload_timeout="1h") | {"LD_PRELOAD": preloaded}
    assert terminate_when_ready(preamble + handler + source, env) == (status, "")
    wait_until(lambda: any("before" in jobs for jobs in jobs_by_process(ddprof_agent).values()))


def test_the_thread_does_not_run_on_while_the_agent_is_slow():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        env = switched_on(f"http://127.0.0.1:{server.getsockname()[1]}", code_provenance=0)
        source = "import signal; print('ready'); signal.pause(); print('it ran on')"
        with started_code(source, env=env) as process:
            assert process.stdout.readline() == "ready\n"
            wait_until_asleep(process)
            process.terminate()
            with server.accept()[0] as connection:
                time.sleep(0.3)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                assert (process.wait(), process.stdout.read()) == (-15, "")


@pytest.mark.parametrize(
    "ending",
    [
        "os._exit(1)",
        "os.execv('/bin/true', ['true'])",
        "os.fork()",
        "os.system('true')",
        "subprocess.run('true')",
        "os.kill(os.getpid(), 15)",
    ],
)
def test_another_thread_cannot_outrun_it(ending):
    source = f"""
        import subprocess, threading
        threading.Thread(target=lambda: (input(), {ending}, print("it ran on"))).start()
        print("ready")
        time.sleep(1e3)
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        env = switched_on(f"http://127.0.0.1:{server.getsockname()[1]}", upload_timeout=1)
        with started_code(source, env=env) as process:
            assert process.stdout.readline() == "ready\n"
            wait_until_asleep(process)
            process.terminate()
            with server.accept()[0]:
                print(file=process.stdin, flush=True)
                assert (process.wait(), process.stdout.read()) == (-15, "")


@pytest.mark.interpreter
def test_in_the_middle_of_a_fork_the_parent_is_flushed(ddprof_agent):
    source = "os.register_at_fork(before=lambda: os.kill(os.getpid(), 15))\n" + START
    source += "os.fork() or os._exit(0)\ntime.sleep(1e3)"
    env = {"DD_TRACE_AGENT_URL": ddprof_agent.url, "DDPROF_NATIVE_UPLOAD_TIMEOUT": "1h"}
    run_python("-c", with_jobs(source), env=env, status=-15)
    assert {"before"} in jobs_by_process(ddprof_agent).values()


def test_a_process_whose_fork_hangs_is_ended(ddprof_agent):
    source = "os.register_at_fork(before=lambda: (os.kill(os.getpid(), 15), time.sleep(1e3)))\n"
    env = {"DD_TRACE_AGENT_URL": ddprof_agent.url, "DDPROF_NATIVE_UPLOAD_TIMEOUT": "100ms"}
    run_python("-c", with_jobs(source + START + "os.fork()"), env=env, status=-15)


def test_one_that_is_delivered_as_the_profiler_stops_is_not_lost(tmp_path):
    source = """
        import ctypes
        from ddprof_native import Profiler
        get_handler = ctypes.pythonapi.PyOS_getsig
        get_handler.restype = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        with Profiler(output_prefix="out"):
            chosen_by_the_kernel = get_handler(15)
        chosen_by_the_kernel(15, None, None)
    """
    run_python("-c", with_jobs(source), cwd=tmp_path, status=-15)


def test_process_1_lives_on_as_it_would_and_sends_its_window_ahead_of_sigkill(ddprof_agent):
    apart = ["unshare", "--pid", "--fork", *(["--map-root-user"] if os.geteuid() else [])]
    if run("env", *apart, "true", status=None).returncode:
        pytest.skip("needs a namespace, to be process 1")
    source = """
        import signal, threading
        signal.signal(signal.SIGUSR1, after)
        before()
        def send():
            time.sleep(0.1)  # for the pause to begin
            os.kill(1, 15)
            input()
            while True:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
                time.sleep(0.5)
        threading.Thread(target=send, daemon=True).start()
        signal.pause()
        sys.exit(3)
    """
    env = switched_on(ddprof_agent.url)
    with started(*apart, sys.executable, "-c", with_jobs(source), env=env) as process:
        ddprof_agent.wait(1, TIMEOUT)
        assert jobs_by_process(ddprof_agent) == {1: {"before"}}
        print(file=process.stdin, flush=True)
        assert process.wait() == 3
    assert jobs_by_process(ddprof_agent) == {1: BOTH}


def test_two_copies_of_the_package_both_send_their_windows(tmp_path, ddprof_agent):
    run("cp", "-r", ROOT / "ddprof_native", tmp_path / "vendored")
    source = f"""
        sys.path.append("{tmp_path}")
        import vendored
        vendored.Profiler(output_prefix="{tmp_path}/out", export="file", rate=1000).start()
        before()
        os.kill(os.getpid(), 15)
        time.sleep(1e3)
    """
    run_python("-c", with_jobs(source), env=switched_on(ddprof_agent.url), status=-15)
    wait_until(lambda: list(jobs_by_process(ddprof_agent).values()) == [{"before"}])
    assert list(tmp_path.glob("out.*.pprof"))


@pytest.mark.parametrize("disposition", ["SIG_DFL", "SIG_IGN"])
def test_the_handler_is_unseen_spares_an_ignored_signal_and_leaves_at_stop(disposition, tmp_path):
    source = f"""
        import signal
        from ddprof_native import Profiler
        def is_caught():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            return bool(int(status["SigCgt"], 16) & 1 << 14)
        signal.signal(15, signal.{disposition})
        with Profiler(output_prefix="out", flush_on_sigterm=False):
            assert not is_caught()
        with Profiler(output_prefix="out"):
            assert signal.getsignal(15) is signal.{disposition}
            assert is_caught() == {disposition == "SIG_DFL"}
        assert not is_caught()
    """
    run_python("-c", with_jobs(source), cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("destination", ["file", "agent"])
def test_at_random_moments_of_a_program_that_allocates_forks_and_has_threads(destination):
    run_python(ROOT / "tests/soak/sigterms.py", destination, 16)
