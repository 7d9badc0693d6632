"""`top` on real processes, typed into a shell in tmux."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
import textwrap
import time
from importlib.util import find_spec

import pytest
from processes import started
from support import TIMEOUT, program, run, run_python

pytestmark = pytest.mark.slow
needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs `make terminal`")

BUSY = """
    def crunch():
        while True:
            burn(0.01)
            time.sleep(0.04)
    def doze():
        time.sleep(999)
    def spawn(function):
        threading.Thread(target=function, daemon=True).start()
"""
HOSTILE = "\x1b[2J\x1b]0;owned\x07\r" + "界" * 60


@pytest.fixture
def start(tmp_path):
    """Gives a running program, once that has printed a line."""
    with contextlib.ExitStack() as stack:

        def run(source, enabled="1"):
            script = tmp_path / "program.py"
            imports = "import ddprof_native.auto\nimport asyncio, os, sys, threading\n"
            script.write_text(imports + program(BUSY) + textwrap.dedent(source))
            env = {
                "DDPROF_NATIVE_ENABLED": enabled,
                "DDPROF_NATIVE_OUTPUT_PREFIX": tmp_path / "profile",
            }
            process = stack.enter_context(started(sys.executable, "-u", script, env=env))
            process.first_line = process.stdout.readline()
            assert process.first_line, process.stderr.read()
            return process

        yield run


class Terminal:
    """A tmux server of our own. Its shell is dash, which does not repair a terminal's modes."""

    def __init__(self, folder):
        self._command = "tmux", "-u", "-f", os.devnull, "-S", f"{folder}/tmux"
        env = {"PS1": "$ ", "LC_ALL": "C.UTF-8", "ENV": ""}
        shell = shutil.which("dash") or "sh"
        run(*self._command, "new-session", "-d", "-x", 100, "-y", 24, f"exec {shell} -i", env=env)
        self.shows(r"^[$#] ?$")
        self._modes = self.modes()

    def tmux(self, *words):
        return run(*self._command, *words).stdout

    def ask(self, variables):
        return self.tmux("display-message", "-p", variables).strip()

    def modes(self):
        stty = run("stty", "-g", "-F", self.ask("#{pane_tty}")).stdout
        return stty, self.ask("#{alternate_on} #{cursor_flag} #{wrap_flag} #{pane_title}")

    def top(self, pid):
        self.type(f"{shlex.quote(sys.executable)} -m ddprof_native top {pid}", "Enter")
        self.shows("q quit")

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def shows(self, *patterns, without=None):
        """Waits for a screen that matches, and returns its lines."""
        deadline = time.monotonic() + TIMEOUT / 2
        while True:
            screen = self.tmux("capture-pane", "-p")
            is_clear = not (without and re.search(without, screen, re.MULTILINE))
            if is_clear and all(re.search(each, screen, re.MULTILINE) for each in patterns):
                return screen.splitlines()
            assert time.monotonic() < deadline, f"{patterns} without {without}:\n{screen}"
            time.sleep(0.05)

    def check_restored(self, status):
        self.shows(r"^(\^.)?[$#] ?\n*\Z", without="q quit")
        assert self.modes() == self._modes
        self.type("echo status=$?", "Enter")
        self.shows(rf"^status={status}\n[$#] ?\n*\Z")


@pytest.fixture
def terminal():
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        made = Terminal(folder)
        yield made
        made.tmux("kill-server")


@needs_tmux
def test_keys_choose_functions_or_endpoints_and_cpu_or_wall_time(start, terminal):
    source = """
        async def idle():
            await asyncio.sleep(999)
        async def main():
            await asyncio.gather(*(idle() for _ in range(20)))
        def serve():
            with ddprof_native.labels(endpoint="GET /crunch"):
                crunch()
        spawn(serve), spawn(doze), print("ready")
        asyncio.run(main())
    """
    terminal.top(pid := start(source).pid)

    lines = terminal.shows("CPU by function", r"function *\n.*%  burn ", without="doze")
    assert lines[0].startswith(f"Process {pid}  ")
    assert lines[23].startswith("q quit  f functions  e endpoints  c CPU  w wall")
    terminal.type("s")
    terminal.shows(r"- +[\d.]+%  serve ", "s by self")
    terminal.type("s", "w")
    terminal.shows(r"(1\.0\d|0\.9\d) +- +-  doze ", r"- +(19|20)\.\d\d +[\d.]+  sleep ")
    terminal.type("l")
    terminal.shows(r"(19|20)\.\d\d +[\d.]+  idle ", without=r"  sleep ")
    terminal.type("e")
    terminal.shows("Wall time by endpoint", r"^ +(1\.0\d|0\.9\d) .*GET /crunch")
    terminal.type("c", "S-Left", "F2")  # whose escape sequences end in D and Q
    terminal.shows("CPU by endpoint", r"endpoint *\n +[\d.]+% .*GET /crunch")
    terminal.type("p")
    paused = terminal.shows("Paused", "p resume")
    time.sleep(1.2)
    assert terminal.shows("Paused") == paused
    terminal.type("q")
    terminal.check_restored(0)


@needs_tmux
def test_any_name_fits_any_size_of_terminal(start, terminal):
    source = f"""
        burn.__code__ = burn.__code__.replace(co_qualname={HOSTILE!r})
        print("ready")
        crunch()
    """
    terminal.top(start(source).pid)

    lines = terminal.shows(re.escape(r"\x1b[2J\x1b]0;owned\x07\r界界"))
    [row] = [line for line in lines if "界" in line]
    assert len(row) + row.count("界") in (99, 100)
    assert row.endswith("界")
    terminal.resize(30, 4)
    terminal.shows(r"\A +self  function\n +[\d.]+%  \\x1b.*\n.*\nq quit  f/e .*\n\Z")
    terminal.resize(2, 1)
    terminal.shows(r"\A.{0,2}\n\Z")
    terminal.resize(200, 40)
    lines = terminal.shows("界" * 60, "\nq quit.*\n\\Z")
    assert len(lines) == 40
    terminal.type("q")
    terminal.check_restored(0)


@needs_tmux
def test_the_terminal_is_restored_at_ctrl_z_ctrl_c_and_sigterm(start, terminal):
    terminal.top(pid := start('print("ready"); crunch()', "standby").pid)

    terminal.type("C-z")
    terminal.check_restored(128 + signal.SIGTSTP)
    terminal.type("fg", "Enter")
    terminal.shows("q quit", "%  burn ")
    terminal.type("w")
    terminal.shows("Wall time by function")
    terminal.type("C-c")
    terminal.check_restored(128 + signal.SIGINT)

    terminal.top(pid)
    with open(f"/proc/{terminal.ask('#{pane_pid}')}/stat") as stat:
        in_front = int(stat.read().rpartition(")")[2].split()[5])
    os.kill(in_front, signal.SIGTERM)
    terminal.check_restored(128 + signal.SIGTERM)


@needs_tmux
def test_workers_come_and_go_and_then_the_process_ends(start, terminal):
    source = """
        def fork(name):
            if pid := os.fork():
                return pid
            burn.__code__ = burn.__code__.replace(co_qualname=name)
            crunch()
        def end(pid):
            os.kill(pid, 9), os.waitpid(pid, 0)
        first, second = fork("in_first"), fork("in_second")
        print("ready"), input()
        end(first)
        third = fork("in_third")
        input()
        end(second), end(third)
    """
    master = start(source)
    terminal.top(master.pid)

    terminal.shows("and 2 workers", "in_first", "in_second")
    print(file=master.stdin, flush=True)
    terminal.shows("and 2 workers", "in_second", "in_third", without="in_first")
    print(file=master.stdin, flush=True)
    terminal.shows(f"Process {master.pid} has ended")
    terminal.check_restored(0)


@needs_tmux
def test_a_stopped_worker_is_said_to_be_left_out(start, terminal):
    source = """
        if not os.fork():
            burn.__code__ = burn.__code__.replace(co_qualname="in_worker")
            print(os.getpid())
        crunch()
    """
    master = start(source)
    terminal.top(master.pid)

    terminal.shows("and 1 worker", "in_worker")
    os.kill(int(master.first_line), signal.SIGSTOP)
    terminal.shows("Left out: 1 ", "%  burn ", without="in_worker|ddprof-native: ")


def top(pid, *options, status=0):
    return run_python("-m", "ddprof_native", "top", pid, *options, status=status)


def test_with_no_terminal_it_prints_one_table_and_mentions_a_deadlock(start):
    """The CPU is that of short jobs, each for a task of its own, and so of too few samples."""
    source = """
        first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
        def cross(mine, other):
            with mine:
                both.wait()
                with other: pass
        spawn(lambda: cross(first, second)), spawn(lambda: cross(second, first))
        async def main():
            print("ready")
            while True:
                await asyncio.create_task(asyncio.to_thread(burn, 0.002))
                await asyncio.sleep(0.008)
        asyncio.run(main())
    """
    pid = start(source).pid
    for _ in range(5):
        out = top(pid).stdout
        is_burn_first = re.search(r"function\n +[\d.]+% +[\d.]+%  burn ", out)
        if "1 deadlock: " in out and is_burn_first:
            break

    assert out.replace("\n", "").isprintable()
    assert f"1 deadlock: `ddprof-native dump {pid}`" in out
    assert is_burn_first, out


@pytest.mark.skipif(not find_spec("flask"), reason="needs `make servers`")
def test_an_endpoint_has_its_rate_and_its_latency(start):
    source = """
        import flask
        app = flask.Flask("app")
        app.get("/slow/<id>")(lambda id: time.sleep(0.05) or "")
        print("ready")
        while True:
            app.test_client().get("/slow/1").close()
    """
    out = top(start(source).pid, "--by", "endpoint", "--type", "wall").stdout

    row = re.search(r"^ +([\d.]+) +- +([\d.]+) +([\d.]+) ms .* GET /slow/<id>$", out, re.MULTILINE)
    assert row, out
    threads, rate, p50 = map(float, row.groups())
    assert 0 < threads <= 1.05
    assert 0 < rate <= 21
    assert p50 >= 49


def test_a_process_with_no_profiler_gives_one_line(start):
    result = top(start('print("ready"); doze()', enabled="0").pid, status=2)

    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
