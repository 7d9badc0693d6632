"""The one running profiler of this process, and what becomes of it at exit and at a fork.

There is no lock. Another thread, a signal handler or a finalizer may call in, or fork, between any
two lines, and none of them may wait behind a flush. Each change is one operation on a list.
"""

import atexit

from .. import _log, _native
from .._config import process_identity
from .._errors import ProfilerError
from . import process, recorders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .profiler import Profiler


class _Run:
    """A profiler's claim to be the running one, from the start of start() to the end of stop()."""

    def __init__(self, owner: "Profiler", automatic: bool) -> None:
        self.owner = owner
        self.automatic = automatic
        self.recorders: list[_native.Recorder] = []  # one, once it is made
        self.is_over = False


_runs: list[_Run] = []


def start(owner: "Profiler", *, automatic: bool) -> None:
    """Makes `owner` the running profiler. An automatic one always gives way to another."""
    _native.catch_up_with_fork()
    run = _Run(owner, automatic)
    try:
        _runs.append(run)
        if _leader() is run:
            owner._launch(run.recorders)
        elif not automatic and not run.is_over:
            raise ProfilerError("a profiler is already running in this process; stop it first")
        if not run.recorders or run.is_over:
            _end(run, False)
            return
        [owner._recorder] = run.recorders
        for other in _runs.copy():
            if other.automatic and other is not run and not automatic:
                # A flush would hold up the application's start for as long as the Agent is slow.
                _end(other, False)
        _watch_sigterm()
        process.call_when_worker_ends(_stop_all)
    except BaseException:
        _end(run, False)
        raise


def flush(owner: "Profiler") -> None:
    """Sends the open window, if `owner` is the running profiler."""
    _native.catch_up_with_fork()
    for run in _runs.copy():
        if run.owner is owner and run.recorders and not run.is_over:
            run.recorders[0].flush()


def stop(owner: "Profiler", flush: bool) -> None:
    """Stops `owner`, if it is the running profiler."""
    _native.catch_up_with_fork()
    for run in reversed(_runs.copy()):
        if run.owner is owner:
            _end(run, flush)


def _stop_all() -> None:
    """The newest first: while we wait for it, those that were already stopping reach their end."""
    _native.catch_up_with_fork()
    for run in reversed(_runs.copy()):
        _end(run, True)


def _leader() -> _Run | None:
    live = [run for run in _runs.copy() if not run.is_over]
    return min(live, key=lambda run: run.automatic, default=None)


def _end(run: _Run, flush: bool) -> None:
    """A run that is still starting finds that it is over, and comes here again.

    One whose end is interrupted stays on the list, for the next stop() or the exit to finish.
    """
    run.is_over = True
    for recorder in run.recorders:
        recorders.stop(recorder, flush)
    try:
        _runs.remove(run)
    except ValueError:
        pass
    _watch_sigterm()


def _watch_sigterm() -> None:
    def is_wanted() -> bool:
        return any(run.owner._settings.values["flush_on_sigterm"] for run in _runs.copy())

    applied = None
    while applied != (wanted := is_wanted()):
        process.flush_on_sigterm(applied := wanted)


def _restart_in_child() -> None:
    """As automatic, so that a server's own post-fork hook can still start a profiler."""
    leader = _leader()
    for run in _runs:
        run.is_over = True
    _runs.clear()
    process_identity.forget()
    if leader is not None:
        try:
            start(leader.owner, automatic=True)
        except Exception as error:
            _log.once("error", f"this forked process runs without the profiler: {error}")


atexit.register(_stop_all)
recorders.after_fork.append(_restart_in_child)
