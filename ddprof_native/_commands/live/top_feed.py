"""Keeps the last few windows of a process and of its workers, as those come and go."""

import contextlib
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from .. import CommandError
from . import connection, processes
from .top_figures import Figures

_WINDOWS = 5  # of a second each
_SEARCH_SECONDS = 2
_SILENT_SECONDS = 3


@dataclass(frozen=True, slots=True)
class State:
    """What there is to show at one moment."""

    pid: int
    command: str
    workers: int
    silent: int  # processes that have sent nothing lately, and whose figures are left out
    windows: list[list[Figures]]  # of each process that has any


@dataclass(slots=True)
class _Source:
    pid: int
    watch: connection.Watch
    closer: contextlib.ExitStack
    heard: float = field(default_factory=time.monotonic)


class Feed:
    """A context manager. Entering raises CommandError if the process cannot be watched."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.has_ended = False
        self._command = ""
        self._sources: dict[int, _Source] = {}
        self._windows: dict[int, deque[Figures]] = {}
        self._watched: set[int] = set()  # also those that are still in `_found`
        self._found: queue.SimpleQueue[_Source | None] = queue.SimpleQueue()  # None for nobody
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._search_now = threading.Event()
        self._is_closed = False

    def __enter__(self) -> Self:
        self._search()
        self._adopt()
        # A search can wait long for a stopped process, and the keys must work meanwhile.
        threading.Thread(target=self._keep_searching, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._search_now.set()
        for source in self._sources.values():
            source.closer.close()

    def descriptors(self) -> list[int]:
        """When one of these is ready, `read` has work."""
        return [self._wake, *(source.watch.fileno() for source in self._sources.values())]

    def read(self, ready: set[int]) -> None:
        """Takes what has arrived, and never blocks."""
        for source in list(self._sources.values()):
            if source.watch.fileno() not in ready:
                continue
            try:
                profiles = source.watch.read()
            except CommandError:
                self._drop(source)
                continue
            for profile in profiles:
                windows = self._windows.setdefault(source.pid, deque(maxlen=_WINDOWS))
                windows.append(Figures(profile._table()))
                source.heard = time.monotonic()
        if self._wake in ready:
            os.eventfd_read(self._wake)
            self._adopt()

    def has_from_each(self, count: int) -> bool:
        """Whether every process has sent that many windows."""
        counts = [len(self._windows.get(pid, ())) for pid in self._sources]
        return min(counts, default=0) >= count

    def state(self) -> State:
        """Once no process is left, it has the windows of the last."""
        now = time.monotonic()
        silent = {pid for pid, each in self._sources.items() if now - each.heard > _SILENT_SECONDS}
        windows = [list(each) for pid, each in self._windows.items() if pid not in silent]
        workers = len(self._sources.keys() - {self.pid})
        return State(self.pid, self._command, workers, len(silent), windows)

    def _drop(self, source: _Source) -> None:
        source.closer.close()
        del self._sources[source.pid]
        self._watched.discard(source.pid)
        if self._sources:
            self._windows.pop(source.pid, None)
        else:
            self._search_now.set()  # a process also ends a watch that lasts long, or is not read

    def _adopt(self) -> None:
        while not self._found.empty():
            if source := self._found.get():
                self._sources[source.pid] = source
                for pid in self._windows.keys() - self._sources.keys():
                    del self._windows[pid]
            elif not self._sources:
                self.has_ended = True

    def _keep_searching(self) -> None:
        while True:
            self._search_now.wait(_SEARCH_SECONDS)
            self._search_now.clear()
            if self._is_closed:
                return
            try:
                self._search()
            except CommandError:
                self._found.put(None)
            os.eventfd_write(self._wake, 1)

    def _search(self) -> None:
        """Starts to watch those that are new. Raises CommandError if that leaves none watched."""
        failure = None
        for process in self._newcomers() if self._watched else connection.find(self.pid):
            if process.pid == self.pid or not self._command:
                self._command = process.command
            closer = contextlib.ExitStack()
            try:
                watch = closer.enter_context(connection.watch(process))
            except CommandError as error:
                failure = failure or error
                continue
            self._watched.add(process.pid)
            self._found.put(_Source(process.pid, watch, closer))
        if failure and not self._watched:
            raise failure

    def _newcomers(self) -> Iterator[connection.Process]:
        """Unlike find(), this asks none that we watch, and writes nothing over the screen."""
        for pid in connection.family(self.pid):
            with contextlib.suppress(CommandError):
                if pid not in self._watched and connection.answers(pid):
                    yield connection.Process(pid, processes.command(pid))
