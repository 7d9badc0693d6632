"""Owns fork, exit and signals on the Python side. src/recorder/process.c does so for the C.

Three modules register here: `recorders`, `lifecycle` (the profiler) and `_run/in_process`.

At a fork, the extension pauses our threads, and afterwards resumes them in the parent. In the
child, once os.fork() has returned:
1. The parent's recorders are forgotten.
2. Under `run`, the child starts a recorder of its own.
3. If a profiler was running, it restarts.
4. If no recorder is running now, the hooks in other libraries are removed.

At a normal exit, atexit handlers run in the reverse order of their registration:
1. The application's handlers that were registered after `lifecycle` was imported.
2. The profiler stops and sends its last window.
3. The application's earlier handlers.
4. Under `run`, which registers at start-up, the file is completed and the summary is printed.

At the end of a multiprocessing worker, which may skip atexit:
1. multiprocessing runs its finalizers, then waits for the threads in threading._shutdown().
2. The profiler stops and sends its last window.
3. A forked worker calls os._exit(). Under `run`, every call of that first completes the file.

At SIGTERM, under `run` or with `flush_on_sigterm`:
1. The extension's handler flushes the recorders. It runs no Python code.
2. The signal goes on to the application's handler, or to the default action.
"""

import os
import sys
from posix import _exit  # not from `os`, where gevent and test suites may have replaced it

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Step = Callable[[], None]


def _nothing() -> None:
    pass


_restart_run: "Step" = _nothing
_restart_profiler: "Step" = _nothing
_is_under_run = False
_has_wrapped_signal = False
_has_wrapped_shutdown = False


def register_recorders(*, forget: "Step", update_hooks: "Step") -> None:
    """Installs the fork hooks."""

    def in_child() -> None:
        forget()
        _restart_run()
        _restart_profiler()
        update_hooks()

    if hooks := _native.fork_hooks(in_child):  # a subinterpreter gets none
        os.register_at_fork(**hooks)


def register_profiler(*, restart: "Step", stop: "Step") -> None:
    """Has `restart` called in a forked child, and `stop` at exit."""
    import atexit  # not at the top, as record() does not need it

    global _restart_profiler
    atexit.register(stop)
    _restart_profiler = restart


def register_run(*, restart: "Step", finish: "Step", finish_now: "Callable[[int], None]") -> None:
    """Has `restart` called in a forked child, `finish` at exit, and `finish_now` by os._exit()."""
    import atexit

    global _restart_run, _is_under_run
    atexit.register(finish)
    _restart_run, _is_under_run = restart, True
    os._exit = _ExitWrapper(finish_now)  # type: ignore[assignment]
    flush_on_sigterm(True)  # `with Pool()` ends its workers with that signal


def flush_on_sigterm(on: bool) -> None:
    """Puts our handler in front of the application's, or removes it. Under `run` it always stays.

    It is a C handler, so it runs even if the main thread is stuck, and signal.getsignal() does not
    show it. Servers set their own handlers later, and uvicorn ends by restoring the default and
    raising the signal again, so _signal.signal is wrapped to put ours back after each change.
    """
    global _has_wrapped_signal
    if on and not _has_wrapped_signal:
        _has_wrapped_signal = True
        # Imported late: in an embedded interpreter, its first import installs a SIGINT handler.
        signals: Any = __import__("_signal")
        signals.signal = _native.watch_signal_function(signals.signal)
    _native.flush_on_sigterm(on or _is_under_run)


def stop_when_worker_ends(stop: "Step") -> None:
    """Does nothing unless this process is, or is about to become, a multiprocessing worker.

    A multiprocessing finalizer would run too early, as the worker's threads may do all its work.
    """
    global _has_wrapped_shutdown
    process: Any = sys.modules.get("multiprocessing.process")
    threading: Any = sys.modules.get("threading")
    if _has_wrapped_shutdown or not hasattr(process, "parent_process"):
        return
    _has_wrapped_shutdown = True

    def stop_if_worker() -> None:
        if process.parent_process() is not None:
            stop()

    threading._shutdown = _native.followed_by(threading._shutdown, stop_if_worker)


class _ExitWrapper:
    """Replaces os._exit. Like the built-in, it never binds as a method, and is pickled by name."""

    def __init__(self, before_exit: "Callable[[int], None]") -> None:
        self._before_exit = before_exit
        self.__module__ = "os"
        self.__name__ = self.__qualname__ = "_exit"

    def __call__(self, status: int) -> None:
        if not isinstance(status, int) or not -(2**31) <= status < 2**31:
            _exit(status)  # raises the usual error
        try:
            self._before_exit(status & 0xFF)
        finally:
            _exit(status)

    def __reduce__(self) -> str:
        return self.__name__
