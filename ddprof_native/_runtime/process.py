"""The two endings that skip atexit and can still be flushed: SIGTERM, and a worker's return."""

import sys

from .. import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_watches_handlers = False
_watches_worker = False
_always_flushes = False


def flush_on_sigterm(on: bool) -> None:
    """Puts our handler in front of the application's, or takes it away.

    It is a C handler, so it runs while the main thread is stuck, and signal.getsignal() does not
    show it. Servers set their own later, and uvicorn ends by restoring the default and raising the
    signal again, so we follow each change.
    """
    global _watches_handlers
    if on and not _watches_handlers:
        _watches_handlers = True
        # Not at the top: in an embedded interpreter, its first import takes over SIGINT.
        signals: Any = __import__("_signal")
        signals.signal = _native.watch_signal_function(signals.signal)
    _native.flush_on_sigterm(on or _always_flushes)


def always_flush_on_sigterm() -> None:
    """For `run`, whatever a Profiler in the program asks for later."""
    global _always_flushes
    _always_flushes = True
    flush_on_sigterm(True)


def call_when_worker_ends(callback: "Callable[[], None]") -> None:
    """Does nothing unless this process is, or is about to become, a multiprocessing worker.

    A worker leaves by os._exit(). Its last step is to wait for its threads, which may be doing all
    of its work, and multiprocessing's own finalizers come before that.
    """
    global _watches_worker
    process: Any = sys.modules.get("multiprocessing.process")
    threading: Any = sys.modules.get("threading")
    if _watches_worker or not hasattr(process, "parent_process"):
        return
    _watches_worker = True

    def in_a_worker() -> None:
        if process.parent_process() is not None:
            callback()

    threading._shutdown = _native.followed_by(threading._shutdown, in_a_worker)
