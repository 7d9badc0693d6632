"""For tests of the control socket: a process that runs what it is sent, and clients of its own."""

import contextlib
import os
import re
import signal
import socket
import struct
import sys
import textwrap
from pathlib import Path

import pytest
from processes import started
from support import TIMEOUT, WITH_HELPERS, program, run_python, wait_until

from ddprof_native import Profile
from ddprof_native._commands.live import connection

STANDBY = {"DDPROF_NATIVE_ENABLED": "standby"}
NOBODY, STRANGER = 65534, 4242

# As src/control/protocol.h gives them.
HELLO, DUMP, RECORD, WATCH = range(1, 5)
OK, REFUSED, MALFORMED, OTHER_VERSION, BUSY, EXPIRED = (bytes([n]) for n in range(1, 7))

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

# Between two orders it waits in read(), and so never wakes.
_OBEY = """
import os, sys
def work(seconds=0.1):
    start = time.thread_time_ns()
    burn(seconds)
    return time.thread_time_ns() - start
for order in iter(sys.stdin.readline, ""):
    answer = None
    exec(eval(order))
    print(repr(answer), flush=True)
"""


class Target:
    """A process of ours. Its orders may call work(), which returns the CPU that it has used."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def send(self, source):
        print(repr(textwrap.dedent(source)), file=self.process.stdin, flush=True)

    def do(self, source):
        """Returns what the source has left in `answer`."""
        self.send(source)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return eval(line)

    def value(self, expression):
        return self.do(f"answer = {expression}")

    def end(self):
        """Its exit status and its stderr."""
        _, stderr = self.process.communicate()
        return self.process.returncode, stderr


@contextlib.contextmanager
def obeying(env=STANDBY, *, listens=True, python=(sys.executable,), **options):
    with started(*python, "-c", program(_OBEY), env=WITH_HELPERS | env, **options) as process:
        target = Target(process)
        target.do("")
        if listens:
            wait_for_socket(target.pid)
        yield target


def profiling(folder):
    """The variables of a profiler that writes files there."""
    return {"DDPROF_NATIVE_ENABLED": 1, "DDPROF_NATIVE_OUTPUT_PREFIX": folder / "own"}


def wait_for_socket(pid):
    assert connection.answers(pid, TIMEOUT)


def our_threads(pid):
    """The folder in /proc of each, by its name without the prefix."""
    found = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found[(task / "comm").read_text().strip()] = task
    return {name[7:]: task for name, task in found.items() if name.startswith("ddprof-")}


def switches(task):
    """How often a thread has left a core, which it does after each wake-up."""
    return sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", (task / "status").read_text())))


def wait_until_asleep(task):
    """Returns its switches. /proc gives a thread's system call only once it is off a core."""
    wait_until(lambda: (task / "stat").read_text().rpartition(") ")[2][0] == "S")
    wait_until(lambda: (task / "syscall").read_text() != "running\n")
    return switches(task)


def request(kind, milliseconds=0, *, flags=0, version=1):
    return struct.pack("<6sBB8sII", b"ddprof", version, kind, os.urandom(8), milliseconds, flags)


def connect(pid, sending=b""):
    client = socket.socket(socket.AF_UNIX)
    client.connect(f"\0ddprof-native/{pid}")  # it blocks while the backlog is full
    client.settimeout(TIMEOUT)
    with contextlib.suppress(ConnectionError):
        client.sendall(sending)
    return client


def read_to_end(client):
    received = b""
    with client, contextlib.suppress(ConnectionResetError):
        while chunk := client.recv(1 << 16):
            received += chunk
    return received


def cli(*words, **options):
    return run_python("-m", "ddprof_native", *words, **options)


def refusal(*words, **options):
    """The one line of a command that fails."""
    result = cli(*words, status=2, **options)
    [line] = result.stderr.splitlines()
    assert line.startswith("ddprof-native: ")
    assert result.stdout == ""
    return line


class Recording:
    """`record`, from the moment it has begun. It has `profile` and `stderr` after the block."""

    def __init__(self, pid, folder):
        self._path = folder / "recorded.pprof"
        self._words = ["record", pid, "--duration", "10m", "-o", self._path]
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        command = started(sys.executable, "-m", "ddprof_native", *self._words)
        self.process = self._stack.enter_context(command)
        self.opening = self.process.stderr.readline()
        assert self.opening.startswith("Recording "), self.opening + self.process.stderr.read()
        return self

    def __exit__(self, kind, *_):
        with self._stack:
            if kind is None:
                self.process.send_signal(signal.SIGINT)
                self.stderr = self.process.stderr.read()
                assert self.process.wait() == 0, self.stderr
                self.profile = Profile.load(self._path)


def cpu_of_work(profile):
    return profile.filter(function="work").total("cpu-time")


def check_is_recorded(target, folder):
    with Recording(target.pid, folder) as recording:
        used = target.value("work()")
    assert cpu_of_work(recording.profile) == pytest.approx(used, rel=0.25)
