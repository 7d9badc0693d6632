"""Owns fork, exit and signals on the Python side. src/recorder/process.h gives the C's order.

Four modules register here: `recorders`, `standby`, `lifecycle` (the profiler), `_run/in_process`.

At a fork, the extension pauses our threads, and afterwards resumes them in the parent. In the
child, once os.fork() has returned:
1. The parent's recorders are forgotten. A process pool's new worker also forgets what started it.
2. On standby, the child opens a socket of its own.
3. Under `run`, the child starts a recorder of its own.
4. If a profiler was running, it restarts.
5. If none of those needs them, the hooks in other libraries are removed.

At a normal exit, atexit handlers run in the reverse order of their registration:
1. The application's handlers that were registered after `lifecycle` was imported.
2. The profiler stops and sends its last window.
3. The application's earlier handlers.
4. Under `run`, which registers at start-up, the file is completed and the summary is printed.
   Standby ends in the same place.

At os._exit(), os.exec*() and SIGTERM, the extension sends the last window and runs no Python code.
"""

import os
import posix  # not `os`, where gevent and test suites may have replaced its functions
import sys

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Step = Callable[[], None]


def _nothing() -> None:
    pass


_restart_standby: "Step" = _nothing
_restart_run: "Step" = _nothing
_restart_profiler: "Step" = _nothing
_is_under_run = False
_has_hooked_signal = False


def register_recorders(*, forget: "Step", update_hooks: "Step") -> None:
    """Installs the fork hooks, and those on the functions that exit, exec or change the user."""

    def in_child() -> None:
        forget()
        _restart_standby()
        _restart_run()
        _restart_profiler()
        update_hooks()

    if hooks := _native.fork_hooks(in_child):  # a subinterpreter gets none
        os.register_at_fork(**hooks)
        rehashed = list(os.supports_fd & {posix.execve})  # a hook changes a function's hash
        os.supports_fd.difference_update(rehashed)
        _native.hook_builtins(posix)
        os.supports_fd.update(rehashed)


def register_profiler(*, restart: "Step", stop: "Step") -> None:
    """Has `restart` called in a forked child, and `stop` at exit."""
    global _restart_profiler
    _at_exit(stop)
    _restart_profiler = restart


def register_standby(*, restart: "Step", stop: "Step") -> None:
    """Has `restart` called in a forked child, and `stop` at exit."""
    global _restart_standby
    _at_exit(stop)
    _restart_standby = restart


def register_run(*, restart: "Step", finish: "Step") -> None:
    """Has `restart` called in a forked child, and `finish` at exit."""
    global _restart_run, _is_under_run
    _at_exit(finish)
    _restart_run, _is_under_run = restart, True
    flush_on_sigterm(True)


def _at_exit(step: "Step") -> None:
    import atexit  # not at the top, as record() does not need it

    atexit.register(_native.run_exit_step, step)


def interpreter_handles_signals() -> bool:
    """False where the program that embeds Python has kept signals to itself.

    The first import of `_signal` would there install a SIGINT handler.
    """
    return "_signal" in sys.modules


def flush_on_sigterm(on: bool) -> None:
    """Has a fatal SIGTERM wait for the last window, or no longer. Under `run` it always does."""
    global _has_hooked_signal
    if on and not _has_hooked_signal:
        _has_hooked_signal = True
        signals: Any = __import__("_signal")
        _native.hook_builtins(signals)
        if callable(signals.getsignal(signals.SIGTERM)):
            _native.note_signal_handler(signals.SIGTERM)
    _native.flush_on_sigterm(on or _is_under_run)
