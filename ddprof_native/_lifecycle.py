"""The one running profiler of this process, and what becomes of it at exit and at a fork."""

import _thread
import atexit
import os

from . import _engine
from ._errors import ProfilerError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Recorder


class _Run:
    def __init__(self, owner: object, recorder: "Recorder", automatic: bool) -> None:
        self.owner = owner
        self.recorder = recorder
        self.automatic = automatic


# Held through a whole start or stop, so that two profilers never overlap by accident. It is
# reentrant because a signal handler may call stop() on a thread that is already in here.
_lock = _thread.RLock()
_running: _Run | None = None


def start(owner: object, launch: "Callable[[], Recorder]", *, automatic: bool) -> None:
    """Makes `owner` the running profiler. An automatic one always gives way to another."""
    global _running
    with _lock:
        previous = _running
        if previous and automatic:
            return
        if previous and not previous.automatic:
            raise ProfilerError("a profiler is already running in this process; stop it first")
        _running = _Run(owner, launch(), automatic)
        if previous:
            # A flush would hold up the application's start for as long as the Agent is slow.
            _engine.stop(previous.recorder, False)


def flush(owner: object) -> None:
    """Sends the open window, if `owner` is the running profiler."""
    with _lock:
        if _running and _running.owner is owner:
            _running.recorder.flush()


def stop(owner: object, flush: bool) -> None:
    """Stops `owner`, if it is the running profiler."""
    global _running
    with _lock:
        if _running and _running.owner is owner:
            recorder, _running = _running.recorder, None
            _engine.stop(recorder, flush)


def _stop_at_exit() -> None:
    with _lock:
        if _running:
            stop(_running.owner, True)


def _forget_in_child() -> None:
    """The parent's threads do not exist here, and one of them may have held the lock."""
    global _lock, _running
    _lock = _thread.RLock()
    _running = None


atexit.register(_stop_at_exit)
os.register_at_fork(after_in_child=_forget_in_child)
