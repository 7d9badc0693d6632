"""Finds the processes that answer, and asks them for dumps and for windows of samples.

`dump` has a second in all, so this imports what reads profiles only when that is needed.
"""

import argparse
import collections
import json
import os
import sys
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from .. import CommandError
from . import processes, protocol

if TYPE_CHECKING:
    from ..._data.profile import Profile

# A process has no socket while it forks, which takes longer the more memory it has.
_FORK_WAIT = 0.4
_LONGEST_FORK_WAIT = 1.0
_MAX_UNREAD_WINDOWS = 60
_TRACKER = "from multiprocessing.resource_tracker import main;"


@dataclass(frozen=True)
class Process:
    """A process that answered. Its `command` may hold any character."""

    pid: int
    command: str


def add_pid_argument(parser: argparse.ArgumentParser) -> None:
    """Adds the argument `pid`."""
    parser.add_argument(
        "pid", type=_pid, metavar="PID", help="a process; a server's master stands for its workers"
    )


def _pid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a process id, not {text!r}")
    return int(text)


def family(pid: int) -> list[int]:
    """The process and those of its descendants that may do its work. Raises CommandError."""
    target = processes.status(pid)
    if target is None:
        raise CommandError(f"there is no process {pid}; `pgrep -af python` lists those there are")
    first, *rest = processes.family(target.pid)
    return [first, *(each for each in rest if _TRACKER not in processes.command(each))]


def answers(pid: int, wait: float = 0) -> bool:
    """False if it has no socket for that many seconds. Raises CommandError if that is no use."""
    target = processes.status(pid)
    if target is not None and target.state in "Tt" and _may_listen(pid):
        raise CommandError(f"process {pid} is stopped; let it go on with `kill -CONT {pid}`")
    try:
        with protocol.Session(pid, protocol.HELLO) as session:
            session.open(wait)
    except protocol.NotListeningError:
        return False
    return True


def find(pid: int) -> list[Process]:
    """That process and its descendants that answer, master first. Raises CommandError if none."""
    pids = family(pid)
    found: set[int] = set()
    problems: dict[int, CommandError] = {}
    start, waiting = time.monotonic(), pids
    while waiting:
        for each in waiting:
            try:
                if answers(each):
                    found.add(each)
            except CommandError as error:
                problems[each] = error
        if time.monotonic() - start > (_FORK_WAIT if found or problems else _LONGEST_FORK_WAIT):
            break
        waiting = [
            each for each in waiting if each not in found | problems.keys() and _may_listen(each)
        ]
        time.sleep(0.002 if waiting else 0)
    if not found:
        raise next(iter(problems.values()), None) or CommandError(why_unreachable(pids[0]))
    for problem in problems.values():
        print(f"ddprof-native: leaving out a process: {problem}", file=sys.stderr)
    return [Process(each, processes.command(each)) for each in pids if each in found]


def _is_permitted(pid: int) -> bool:
    target = processes.status(pid)
    return target is not None and (os.geteuid() == 0 or set(target.users) == {os.geteuid()})


def _may_listen(pid: int) -> bool:
    maps = processes.maps(pid)
    return _is_permitted(pid) if maps is None else b"/ddprof_native/_native." in maps


def why_unreachable(pid: int) -> str:
    """For a process that has no socket: one line, with what to do."""
    if processes.status(pid) is None:
        return f"process {pid} has ended"
    if not _is_permitted(pid):
        return f"process {pid} belongs to another user; run this as that user or as root"
    if processes.is_in_other_network(pid):
        return (
            f"process {pid} is in another network namespace; run this in its container, "
            f"or under `nsenter --net -t {pid}`"
        )
    if processes.maps(pid) is not None and _may_listen(pid):
        return (
            f"process {pid} has loaded ddprof-native but is not listening: no profiler is running, "
            "`control` is off, or a sandbox rules the socket out; start it with "
            "DDPROF_NATIVE_ENABLED=standby, or run `ddprof-native check` in its environment"
        )
    return (
        f"process {pid} has no profiler that listens; start it with DDPROF_NATIVE_ENABLED=standby, "
        f"or on Python 3.14+ run `ddprof-native attach {pid}`"
    )


def dump(process: Process) -> dict[str, Any]:
    """The document that src/sampler/dump.h describes. Raises CommandError."""
    with protocol.Session(process.pid, protocol.DUMP) as session:
        *_, (_, content) = session.messages()
    try:
        document = json.loads(content.decode(errors="replace"))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise CommandError(f"process {process.pid} sent a dump that cannot be read")
    return document


def decode(process: Process, content: bytes) -> "Profile":
    """The profile in a message. Raises CommandError."""
    from ..._data.profile import from_bytes

    try:
        return from_bytes(content)
    except ValueError as error:
        raise CommandError(f"process {process.pid} sent a bad profile: {error}") from None


class Watch:
    """A window of samples each second, until the end of the `with` block.

    A thread receives them, so a fork of the process is survived however seldom read() is called.
    """

    def __init__(self, process: Process) -> None:
        self._process = process
        self._windows: collections.deque[bytes] = collections.deque(maxlen=_MAX_UNREAD_WINDOWS)
        self._error: CommandError | None = None
        self._is_closed = False
        self._session = self._new_session()
        self._session.open()
        self._ready = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_closed:
            self._is_closed = True
            while self._thread.is_alive():
                self._session.cancel()
                self._thread.join(0.01)
            os.close(self._ready)

    def fileno(self) -> int:
        """Is readable when read() has something to tell. It stays the same descriptor."""
        return self._ready

    def read(self) -> "list[Profile]":
        """The windows that have arrived. Raises CommandError once the process has gone."""
        try:
            os.eventfd_read(self._ready)
        except BlockingIOError:
            pass
        error = self._error
        windows = [self._windows.popleft() for _ in range(len(self._windows))]
        if error is not None:
            os.eventfd_write(self._ready, 1)
            if not windows:
                raise error
        return [decode(self._process, window) for window in windows]

    def _new_session(self) -> protocol.Session:
        return protocol.Session(self._process.pid, protocol.WATCH, protocol.MAX_SECONDS)

    def _receive(self) -> None:
        """A session has a limit, and expires if we are suspended. Another then follows it."""
        while self._error is None and not self._is_closed:
            try:
                with self._session:
                    for _, content in self._session.messages():
                        self._windows.append(content)
                        os.eventfd_write(self._ready, 1)
            except protocol.ExpiredError:
                pass
            except CommandError as error:
                self._error = error
                os.eventfd_write(self._ready, 1)
            self._session = self._new_session()


def watch(process: Process) -> Watch:
    """Has the process sample itself at 100 Hz. Raises CommandError."""
    return Watch(process)
