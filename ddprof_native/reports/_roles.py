"""Tells the samples that hold a request up from those that only wait for its other work."""

import enum
import functools

from .._data import keys
from .._data.model import Frame, Labels, Stack, name_of
from .._data.table import Table
from . import _frames
from ._blame import is_plumbing, qualified


class Role(enum.StrEnum):  # which hashes many times faster than a plain Enum
    """When a sample's time is part of its request's latency."""

    WORKS = "always"
    AWAITS_THREAD = "unless its task's job is running"
    AWAITS_PROCESS = "likewise, in a process pool"
    AWAITS_FUTURE = "likewise, though it may be no job's future"
    JOINS_JOB = "only while nothing else of the request does, and it waits for a pool"
    JOINS = "only while nothing else of the request does"
    LISTENS = "never"
    FOLLOWS_RESPONSE = "never, and nor is anything later"


AWAITS = (Role.AWAITS_THREAD, Role.AWAITS_PROCESS, Role.AWAITS_FUTURE)
JOINS = (Role.JOINS_JOB, Role.JOINS)

_ANYWHERE = {
    "starlette.BackgroundTask.__call__": Role.FOLLOWS_RESPONSE,
    "starlette.BackgroundTasks.__call__": Role.FOLLOWS_RESPONSE,
    "starlette.StreamingResponse.listen_for_disconnect": Role.LISTENS,
    "django.ASGIHandler.listen_for_disconnect": Role.LISTENS,
}
_NAMES_ANYWHERE = frozenset(name.partition(".")[2] for name in _ANYWHERE)
_JOINS_JOB = {
    *("concurrent.Future.result", "concurrent.Future.exception", "concurrent.wait"),
    *("concurrent.as_completed", "concurrent.Executor.__exit__"),
    *("multiprocessing.ApplyResult.wait", "multiprocessing.IMapIterator.next"),
}
_JOINS = {
    *("asgiref.AsyncToSync.__call__", "asyncio.BaseEventLoop._run_once", "asyncio.Runner.run"),
    *("trio.run", "threading.Thread.join", "eventlet.GreenThread.wait"),
    *("eventlet.GreenPool.waitall", "gevent.joinall", "gevent.Greenlet.join"),
    *("gevent.Greenlet.get", "gevent.Group.join", "gevent.GroupMappingMixin.map"),
}
_AWAITS_THREAD = {
    *("asyncio.to_thread", "asgiref.SyncToAsync.__call__", "trio.to_thread_run_sync"),
    "anyio.AsyncIOBackend.run_sync_in_worker_thread",
}
_SUBMITS = {
    keys.EXECUTOR: Role.AWAITS_THREAD,
    keys.EXECUTOR_QUEUE: Role.AWAITS_THREAD,
    keys.PROCESS_POOL: Role.AWAITS_PROCESS,
}


class Roles:
    """The roles of one table's samples."""

    def __init__(self, table: Table) -> None:
        self._stacks = table.stacks

    def of(self, stack: Stack, labels: Labels) -> Role:
        """The role of a sample."""
        state = labels.get(keys.THREAD_STATE)
        if not _NAMES_ANYWHERE.isdisjoint(map(name_of, stack)):
            for name in map(qualified, stack):
                if name in _ANYWHERE:
                    return _ANYWHERE[name]
        if state in (*keys.BUSY_STATES, keys.GIL_WAIT) or not stack:
            return Role.WORKS
        waits_in = set()
        for frame in reversed(stack):
            if not is_plumbing(frame):
                break
            waits_in.add(qualified(frame))
        if "asgiref.AsyncToSync.__call__" not in waits_in and waits_in & _JOINS_JOB:
            return Role.JOINS_JOB
        if waits_in & _AWAITS_THREAD and state == keys.AWAITING:
            return Role.AWAITS_THREAD
        if waits_in & _JOINS:
            return Role.JOINS
        if state != keys.AWAITING or stack[-1].name == keys.EXECUTOR_QUEUE:
            return Role.WORKS
        if role := self._submit_sites.get(_site(stack)):
            return role
        if not _frames.is_own(stack[-1]):
            return Role.WORKS
        # gevent's joins are compiled, so they have no frame. Its sleeps and sockets do.
        is_greenlet = labels.get(keys.TASK_NAME) == "greenlet"
        is_greenlet |= "gevent" in map(_frames.library_of, stack)
        return Role.JOINS if is_greenlet else Role.AWAITS_FUTURE

    @functools.cached_property
    def _submit_sites(self) -> dict[Frame | None, Role]:
        """Where jobs were submitted. A task that waits in the same place waits for its job."""
        sites: dict[Frame | None, Role] = {}
        for stack in self._stacks:
            names = list(map(name_of, stack))
            for marker, role in _SUBMITS.items():
                if marker in names:
                    depth = len(names) - 1 - names[::-1].index(marker)
                    site = _site(stack[:depth])
                    if site and (site not in sites or role is Role.AWAITS_PROCESS):
                        sites[site] = role
        return sites


def _site(stack: Stack) -> Frame | None:
    for frame in reversed(stack):
        if _frames.library_of(frame) not in ("asyncio", "concurrent", "multiprocessing"):
            return _frames.line_of(frame)
    return None
